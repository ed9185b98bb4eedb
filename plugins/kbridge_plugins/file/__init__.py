"""Following files as they grow, and writing files to a disk or S3."""

from kbridge_plugins.file.emitter import FileEmitter
from kbridge_plugins.file.publisher import FilePublisher
