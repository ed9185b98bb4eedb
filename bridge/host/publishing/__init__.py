"""Running publisher plugins, each on one replica, and telling them subscribers' demand."""
