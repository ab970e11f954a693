-- The last step for every database. Its own SQL has created these, with times in hours from ICU admission:
--   observations  (stay_id, hour, stored, variable, value, problem)
--   infusions (stay_id, variable, started, ended, stored, rate in µg/kg/min, problem)
--   orders    (stay_id, started, stopped, stored, drug, route, problem)
--   cultures  (stay_id, hour, stored, specimen)
-- `stored` is when a row was recorded, if known. `problem` is the reason for excluding a row, or NULL.

-- Each distinct name is looked up once, in ingestion/vocabulary.
CREATE OR REPLACE TABLE drug_values AS
SELECT *, antibiotic(coalesce(drug, ''), coalesce(route, '')) AS value FROM (SELECT DISTINCT drug, route FROM orders);

CREATE OR REPLACE TABLE specimen_values AS
SELECT *, culture(coalesce(specimen, '')) AS value FROM (SELECT DISTINCT specimen FROM cultures);

CREATE OR REPLACE VIEW antibiotic_orders AS
SELECT orders.*, value FROM orders
JOIN drug_values d ON d.drug = orders.drug AND d.route IS NOT DISTINCT FROM orders.route AND value IS NOT NULL;

CREATE OR REPLACE TABLE treatments AS
SELECT DISTINCT stay_id, started AS hour, stored, 'Antibiotic'::variable_name AS variable, value, problem
FROM antibiotic_orders
UNION ALL
-- Each event covers the following 24 hours, so the last is a day before the order stops. An order with no stop, or
-- one that stops before it starts, still shows that infection was suspected, and counts for its first day.
SELECT DISTINCT stay_id, least(started + 24 * day, stopped - 24) AS hour, hour + 24,
    'Antibiotic_continued'::variable_name, value, NULL
FROM (
    SELECT *, unnest(range(1, ceil(round(least(stopped - started, 8766) / 24, 6))::INT)) AS day
    FROM antibiotic_orders WHERE problem IS NULL AND stopped > started
)
UNION ALL
-- Microbiology repeats a specimen for each organism and drug.
SELECT DISTINCT stay_id, hour, stored, 'Culture'::variable_name, value,
    if(value IS NULL, 'a screen, serology or no specimen', NULL)
FROM cultures JOIN specimen_values s ON s.specimen IS NOT DISTINCT FROM cultures.specimen
UNION ALL
-- An infusion emits an event every hour from a second after its start, and at its end.
SELECT stay_id, least(started + 1 / 3600 + step, ended), stored, variable, rate, NULL FROM (
    SELECT *, unnest(range(greatest(ceil(least(ended - started, 8766) - 1 / 3600), 0)::INT + 1)) AS step
    FROM infusions WHERE problem IS NULL AND rate > 0
)
UNION ALL
SELECT stay_id, started, stored, variable, rate, problem FROM infusions WHERE problem IS NOT NULL OR rate IS NULL;

-- Keep events from the lookback window before the stay to the antibiotic follow-up window after it.
CREATE OR REPLACE VIEW validated AS
SELECT stay_id, hour, greatest(hour, stored) AS known, variable, value,
    CASE
        WHEN problem IS NOT NULL THEN problem
        WHEN hour IS NULL THEN 'no time'
        WHEN hour NOT BETWEEN -hours_before_stay() AND hours + hours_after_stay() THEN 'too long before or after the stay'
        WHEN value IS NULL THEN 'no usable value'
    END AS reason
FROM (FROM observations UNION ALL FROM treatments) LEFT JOIN stays USING (stay_id);

CREATE OR REPLACE VIEW exclusions AS SELECT reason, count(*) FROM validated WHERE reason IS NOT NULL GROUP BY 1 ORDER BY 1;

CREATE OR REPLACE VIEW events AS
SELECT stay_id, hour, known::FLOAT AS known, variable, try_cast(value AS FLOAT) AS value
FROM validated WHERE reason IS NULL ORDER BY ALL;
