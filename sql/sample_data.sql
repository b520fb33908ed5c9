-- A small sales table for the other recipes. They all run on DuckDB, PostgreSQL, MariaDB and SQLite.
CREATE TABLE sales (region VARCHAR(10), price DECIMAL(6, 2), units INTEGER);

INSERT INTO sales VALUES
  ('north', 2.00, 118), ('north', 2.50, 104), ('north', 3.00, 97), ('north', 3.50, 80),
  ('south', 2.25, 131), ('south', 2.75, 114), ('south', 3.25, 109), ('south', 3.75, 92),
  ('west', 2.10, 101), ('west', 2.90, 86), ('west', 3.60, 64), ('west', NULL, 75);
