-- units ~ price in plain SQL. `streamreg sql` prints queries like this one for any formula.
-- Two habits keep it right: make every value a float before any arithmetic (here by adding 0e0 to it), and
-- subtract a value near the mean (3 and 100), so that the sums of squares do not cancel.
WITH shifted AS (
  SELECT (price + 0e0) - 3 AS x, (units + 0e0) - 100 AS y
  FROM sales
  WHERE price IS NOT NULL AND units IS NOT NULL
), sums AS (
  SELECT COUNT(*) AS n, SUM(x) AS sx, SUM(y) AS sy, SUM(x * x) AS sxx, SUM(x * y) AS sxy, SUM(y * y) AS syy
  FROM shifted
), centred AS (
  SELECT n, 3 + sx / n AS mean_x, 100 + sy / n AS mean_y,
         sxx - sx * sx / n AS xx, sxy - sx * sy / n AS xy, syy - sy * sy / n AS yy
  FROM sums
)
SELECT n, mean_y - mean_x * xy / xx AS intercept, xy / xx AS slope, xy * xy / (xx * yy) AS r2
FROM centred;
