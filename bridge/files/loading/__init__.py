"""Loading a whole file into a stream, for the command and the route alike."""

from bridge.files.loading.load import FileLoad, LoadState, publisher_name
from bridge.files.loading.note import LoadNote
from bridge.files.loading.roles import check_roles
