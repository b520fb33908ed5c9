-- A view that scores rows with the latest coefficients in the warehouse, so it follows each refresh:
--   streamreg fit 'units ~ price' DATABASE --table sales --results DATABASE --results-name demand
-- For categories, transforms and intervals, let `streamreg export --view` write the view.
CREATE VIEW sales_scored AS
SELECT sales.*, model.intercept + model.slope * sales.price AS prediction
FROM sales
CROSS JOIN (
  SELECT MAX(CASE WHEN term = 'Intercept' THEN estimate END) AS intercept,
         MAX(CASE WHEN term = 'price' THEN estimate END) AS slope
  FROM demand_coefficients
  WHERE run_at = (SELECT MAX(run_at) FROM demand_coefficients)
) AS model;

SELECT * FROM sales_scored WHERE prediction IS NOT NULL;
