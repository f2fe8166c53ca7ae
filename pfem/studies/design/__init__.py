"""`[design]`: the parameters that meet the requirements best, with bars that cover the true design."""

from pfem.studies.design.study import find_design

__all__ = ["find_design"]
