-- Convert MEDS's events to the views of standard.sql. meds.py has resolved each code to a row of `items`.

CREATE TABLE milestones AS
SELECT subject_id, time, item, variable FROM all_data JOIN items USING (item) WHERE variable = lower(variable);

-- A stay ends at the next ICU discharge or, if there is none, at hospital discharge or death.
-- It is current if nothing follows its admission.
CREATE TABLE icu_transfers AS
WITH people AS (
    SELECT subject_id, min(time) FILTER (WHERE variable = 'born') AS born,
        avg((variable = 'male')::INT) FILTER (WHERE variable IN ('male', 'female')) AS male_fraction
    FROM milestones GROUP BY 1
), admissions AS (
    SELECT subject_id, time AS intime, min(item) AS item, lead(time) OVER (PARTITION BY subject_id ORDER BY time) AS next_intime
    FROM milestones WHERE variable = 'admitted' GROUP BY subject_id, time
), bounded AS (
    SELECT a.subject_id, intime, a.item, next_intime,
        max(time) FILTER (WHERE variable = 'hospital_admitted' AND time <= intime) AS admittime,
        first(time ORDER BY variable, time) FILTER (
            WHERE variable IN ('discharged', 'hospital_discharged') AND time > intime AND time <= coalesce(next_intime, time)
        ) AS outtime
    FROM admissions a JOIN milestones USING (subject_id) GROUP BY 1, 2, 3, 4
)
SELECT subject_id AS link_id, subject_id, NULL::VARCHAR AS stay_name, intime, outtime,
    CASE regexp_extract(item, '\((.*)\)', 1) WHEN 'MICU' THEN 'medical' WHEN 'SICU' THEN 'surgical' WHEN 'TSICU' THEN 'surgical'
        END AS location,
    'MEDS' AS hospital, admittime,
    date_sub('year', born, intime) AS age, if(male_fraction IN (0, 1), male_fraction, NULL) AS gender,
    if(outtime IS NULL AND next_intime IS NOT NULL, 'no discharge before the next admission', NULL) AS defect
FROM bounded LEFT JOIN people USING (subject_id);

-- As in mimic.sql, PaO2 needs a sample marked arterial, and the other gases one that is not marked as something else.
CREATE TABLE specimens AS
SELECT subject_id, time, bool_and(rtrim(text_value, '.') = 'ART') AS arterial
FROM all_data WHERE item IN (SELECT item FROM items WHERE variable = 'Specimen') GROUP BY 1, 2;

CREATE VIEW all_measurements AS
SELECT subject_id AS link_id, time, NULL::TIMESTAMP AS stored, item, numeric_value AS number, text_value AS raw_text,
    coalesce(unit, '') AS row_unit, order_id AS series, NULL::VARCHAR AS problem
FROM all_data WHERE item IN (
    SELECT item FROM items WHERE NOT needs_specimen::BOOLEAN AND sign <> '0' AND variable <> lower(variable)
        AND variable NOT IN ('Specimen', 'Antibiotic', 'Culture', 'Order_start', 'Order_stop')
)
UNION ALL
SELECT subject_id, time, NULL, item, numeric_value, text_value, coalesce(all_data.unit, ''), NULL,
    if(NOT coalesce(arterial, variable <> 'PaO2'), 'a blood gas that is not arterial', NULL)
FROM all_data JOIN (FROM items WHERE needs_specimen::BOOLEAN) USING (item) LEFT JOIN specimens USING (subject_id, time)
UNION ALL
-- The value of an infusion's end is its total amount.
SELECT subject_id, time, NULL, item, 0, NULL, 'mcg/kg/min', order_id, NULL
FROM all_data WHERE item IN (SELECT item FROM items WHERE sign = '0');

CREATE TABLE treatment_rows AS
SELECT all_data.*, variable, specimen, regexp_replace(item, '^MEDICATION//(START|STOP)//', '') AS drug
FROM all_data JOIN (FROM items WHERE variable IN ('Antibiotic', 'Culture', 'Order_start', 'Order_stop')) USING (item);

-- An order's start and stop share a poe_id. A code that the mapping calls an antibiotic is a dose.
CREATE VIEW all_drugs AS
SELECT subject_id AS link_id, time AS started, stopped, drug, route, false AS is_dose, NULL::VARCHAR AS problem
FROM (FROM treatment_rows WHERE variable = 'Order_start') LEFT JOIN (
    SELECT subject_id, drug, poe_id, max(time) AS stopped FROM treatment_rows WHERE variable = 'Order_stop' GROUP BY ALL
) USING (subject_id, drug, poe_id)
UNION ALL
SELECT subject_id, time, NULL, 'antibiotic', coalesce(route, item), true, NULL FROM treatment_rows WHERE variable = 'Antibiotic';

-- A mapping names antibiotics only, so it is enough that the data set has one.
CREATE VIEW recorded_links AS SELECT link_id FROM icu_transfers WHERE EXISTS (FROM all_drugs WHERE is_dose);

CREATE VIEW all_cultures AS
SELECT subject_id AS link_id, time, specimen FROM treatment_rows WHERE variable = 'Culture';

CREATE VIEW used_categories AS SELECT '' AS field, '' AS source, '' AS cell WHERE false;
