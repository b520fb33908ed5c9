-- The latest run's coefficients, each with its interval and how far it moved since the run before.
-- A move means little if `reference` changed between the two runs.
-- It is for a model with no groups. With --by region, add region to the columns, the PARTITION BY and the join.
WITH runs AS (
  SELECT run_at, term, estimate, conf_low, conf_high, reference,
         estimate - LAG(estimate) OVER (PARTITION BY term ORDER BY run_at) AS moved_by
  FROM demand_coefficients
)
SELECT runs.term, runs.estimate, runs.conf_low, runs.conf_high, runs.moved_by, runs.reference, fit.n, fit.r2
FROM runs
JOIN demand_statistics AS fit ON fit.run_at = runs.run_at
WHERE runs.run_at = (SELECT MAX(run_at) FROM demand_statistics)
ORDER BY runs.term;
