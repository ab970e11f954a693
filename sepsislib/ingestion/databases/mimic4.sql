-- Logic specific to MIMIC-IV. mimic.sql runs next, with the logic shared with MIMIC-III.

CREATE TABLE all_stays AS
SELECT stay_id, subject_id, hadm_id, intime, hours_between(intime, outtime) AS hours,
    row_number() OVER (PARTITION BY subject_id ORDER BY intime, stay_id) = 1 AS first_stay,
    'MIMIC-IV' AS hospital,
    challenge_age(anchor_age + year(intime) - anchor_year) AS "Age",  -- a patient's age is given for one year only
    (upper(gender) = 'M')::DOUBLE AS "Gender",
    CASE regexp_extract(first_careunit, '\((.*)\)', 1) WHEN 'MICU' THEN 1 WHEN 'SICU' THEN 0 WHEN 'TSICU' THEN 0
        END::DOUBLE AS "Unit1",
    1 - "Unit1" AS "Unit2",
    hours_between(intime, admittime) AS "HospAdmTime",
    true AS metavision,
    coalesce(hadm_id IN (SELECT hadm_id FROM all_services WHERE curr_service = 'CSURG'), false) AS cardiac_surgery
FROM all_icustays JOIN all_patients USING (subject_id) JOIN all_admissions USING (hadm_id)
WHERE hours IS NOT NULL;

-- ==== For each batch of patients ====

-- Rows that were flagged as errors are not in this database.
CREATE OR REPLACE VIEW chart_rows AS SELECT *, false AS error FROM chartevents;

CREATE OR REPLACE VIEW output_rows AS SELECT *, false AS error FROM outputevents;

CREATE OR REPLACE VIEW input_rows AS FROM inputevents;

-- A result past the assay's limit is often in the comments alone. A redacted value is "___".
CREATE OR REPLACE VIEW lab_rows AS
SELECT *, specimen_id AS sample, coalesce(nullif(value, '___'), comments) AS raw_text FROM labevents;

-- CareVue had been replaced by the years of this database.
CREATE OR REPLACE VIEW carevue_infusions AS SELECT NULL::BIGINT AS stay_id WHERE false;

CREATE OR REPLACE VIEW orders AS
SELECT stay_id, hours_between(intime, starttime) AS started, hours_between(intime, stoptime) AS stopped,
    started AS stored, drug, route, NULL::VARCHAR AS problem
FROM prescriptions JOIN stays USING (hadm_id);

-- Cultures from the emergency department have no admission id, so they are matched by patient and time. Their
-- `storetime` is that of the result, days later; that a culture was taken is known at once. Only its test tells a
-- screening swab from a wound's.
CREATE OR REPLACE VIEW culture_rows AS
SELECT stay_id, intime, chartdate, charttime,
    if(upper(spec_type_desc) = 'SWAB', concat_ws(': ', spec_type_desc, test_name), spec_type_desc) AS specimen
FROM microbiologyevents JOIN stays USING (subject_id);
