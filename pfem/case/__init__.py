"""Case files: reading and checking them."""

from pfem.case.load import load_case
from pfem.case.overrides import parse_setting, parse_variation
from pfem.case.schema import Case

__all__ = ["Case", "load_case", "parse_setting", "parse_variation"]
