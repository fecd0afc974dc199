"""The kinds of call in tools/corpus/cliffs.py: each instance, and its seeded neighbours."""

import cliffs
from call_row import row_of
from corpus import chosen_seed

ROWS = [row_of(name, call, bar) for name, call, bar in cliffs.named_calls(chosen_seed())]
