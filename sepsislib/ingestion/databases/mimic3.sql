-- Logic specific to MIMIC-III. mimic.sql runs next, with the logic shared with MIMIC-IV.

CREATE TABLE all_stays AS
SELECT icustay_id AS stay_id, icustay_id, subject_id, hadm_id, intime, hours_between(intime, outtime) AS hours,
    row_number() OVER (PARTITION BY subject_id ORDER BY intime, icustay_id) = 1 AS first_stay,
    'MIMIC-III' AS hospital,
    challenge_age(hours_between(dob, intime) / 8766) AS "Age",  -- ages over 89 are stored as about 300
    (upper(gender) = 'M')::DOUBLE AS "Gender",
    CASE first_careunit WHEN 'MICU' THEN 1 WHEN 'SICU' THEN 0 WHEN 'TSICU' THEN 0 END::DOUBLE AS "Unit1",
    1 - "Unit1" AS "Unit2",
    hours_between(intime, admittime) AS "HospAdmTime",
    dbsource IS NOT DISTINCT FROM 'metavision' AS metavision,
    coalesce(hadm_id IN (SELECT hadm_id FROM all_services WHERE curr_service = 'CSURG'), false) AS cardiac_surgery
FROM all_icustays JOIN all_patients USING (subject_id) JOIN all_admissions USING (hadm_id)
WHERE hours IS NOT NULL;

-- ==== For each batch of patients ====

CREATE OR REPLACE VIEW chart_rows AS SELECT *, icustay_id AS stay_id FROM chartevents;

CREATE OR REPLACE VIEW output_rows AS SELECT *, icustay_id AS stay_id, iserror AS error FROM outputevents;

CREATE OR REPLACE VIEW input_rows AS SELECT *, icustay_id AS stay_id FROM inputevents_mv;

-- Results of one sample share only their time.
CREATE OR REPLACE VIEW lab_rows AS
SELECT *, charttime AS sample, NULL::TIMESTAMP AS storetime, value AS raw_text FROM labevents;

-- CareVue charts a rate intermittently, for some drugs per minute and not per kilogram.
CREATE OR REPLACE VIEW carevue_infusions AS
WITH weights AS (
    SELECT icustay_id, median(valuenum) AS kilograms FROM chartevents JOIN items USING (item)
    WHERE variable = 'Weight' AND valuenum = usable_weight(valuenum) AND error IS NOT TRUE GROUP BY 1
), rates AS (
    SELECT stay_id, variable, hours_between(intime, charttime) AS started, hours_between(intime, storetime) AS stored,
        rate / if(unit = 'mcg/min', usable_weight(kilograms), 1) AS rate
    FROM inputevents_cv JOIN items USING (item) JOIN stays USING (icustay_id) LEFT JOIN weights USING (icustay_id)
    WHERE rate IS NOT NULL  -- its other rows are volumes
)
SELECT stay_id, variable, started,
    get_rate_end(started, lead(started) OVER (PARTITION BY stay_id, variable ORDER BY started, rate, stored)) AS ended,
    stored, rate, NULL::VARCHAR AS problem
FROM rates;

-- Prescriptions have dates only. They run from midnight to the end of their last day, and become known when
-- their first day ends.
CREATE OR REPLACE VIEW orders AS
SELECT stay_id, hours_between(intime, startdate) AS started, hours_between(intime, enddate) + 24 AS stopped,
    started + 24 AS stored, drug, route, NULL::VARCHAR AS problem
FROM prescriptions JOIN stays USING (hadm_id);

CREATE OR REPLACE VIEW culture_rows AS
SELECT stay_id, intime, chartdate, charttime, spec_type_desc AS specimen
FROM microbiologyevents JOIN stays USING (hadm_id);
