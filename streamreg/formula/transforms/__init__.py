"""The closed list of functions and operators that a formula may use."""

from streamreg.formula.transforms import elementary
from streamreg.formula.transforms.transform import Transform

TRANSFORMS: dict[str, Transform] = {
    **elementary.FUNCTIONS,
    **elementary.OPERATORS,
}
