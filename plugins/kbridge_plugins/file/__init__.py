"""Following files as they grow, and writing files to a disk or S3."""
