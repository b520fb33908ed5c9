"""What a transform must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Transform:
    """A function of each row's numbers, in NumPy and in SQL.

    Where it is undefined, the NumPy form gives NaN or infinity and the SQL form gives NULL, never an error. In the SQL
    form, {0} and {1} are the arguments, and {positive} is the first where it is above zero. The dialect fills in {ln},
    {one} and {zero}.
    """

    numpy: Callable[..., Any]
    sql: str
    arity: int = 1
    hides_infinity: bool = True  # a finite result may come from an argument that is not, so arguments are checked
