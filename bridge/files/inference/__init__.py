"""What type a column has, judged from how its values are spelt."""

from bridge.files.inference.conventions import check_year_is_last, date_order, decimal_mark, spellings_in
from bridge.files.inference.dates import ISO_DATE, read_date, respell_compact_dates, respell_dates
from bridge.files.inference.nulls import NAN_WORDS, NULL_WORDS, null_words
from bridge.files.inference.numbers import number_pattern, read_as_number, respell_numbers
from bridge.files.inference.shapes import IsMap, JsonPath, JsonShape, as_text
from bridge.files.inference.tally import DATES, EPOCH_BOUNDS, NUMBERS, Tally, matches
