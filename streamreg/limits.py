"""The stated limits. Input past one is refused before time or memory is spent on it."""

FORMULA_CHARACTERS = 200_000
FORMULA_NESTING = 50
INTERACTION_DEGREE = 10
COLUMNS = 4_000  # after categories and interactions are expanded
GROUP_CELLS = 400_000_000  # groups x columns^2
EFFECT_CELLS = 400_000_000  # fixed-effect levels x columns
CSV_COLUMNS = 20_000
SQL_CHARACTERS = 1_000_000  # of one term, as SQL

# Squares of values outside this range leave float64, or lose their low half.
LARGEST_SQUARE = 1e280
SMALLEST_SQUARE = 1e-260
