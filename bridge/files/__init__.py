"""Users' files as checked events, and the stream definition that a file implies."""

from bridge.files.chunk import BadRow, Chunk
from bridge.files.data_file import DataFile
from bridge.files.growing import GrowingFile, Mark, Part
from bridge.files.options import FileOptions
from bridge.files.text.csv_writer import csv_lines

__all__ = ["BadRow", "Chunk", "DataFile", "FileOptions", "GrowingFile", "Mark", "Part", "csv_lines"]
