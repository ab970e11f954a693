-- Convert eICU's tables to events. Items are in eicu_items.csv, and its times are minutes from admission to the unit.

-- Every ICU patient is given some drug. A hospital stay with no order at all was not linked to the pharmacy, so its
-- antibiotics are unobserved, and it cannot be a control. The test uses orders of any drug, never the outcome.
CREATE TABLE recorded_hospital_stays AS
SELECT DISTINCT patienthealthsystemstayid FROM all_patient SEMI JOIN all_medication USING (patientunitstayid);

CREATE TABLE all_stays AS
SELECT patientunitstayid AS stay_id, patientunitstayid, uniquepid AS subject_id,
    patienthealthsystemstayid AS hospital_stay, admissionweight AS admission_weight,
    unitdischargeoffset / 60 AS hours,
    -- eICU has no dates. Two hospital stays in one year cannot be ordered, so the lower id comes first.
    row_number() OVER (
        PARTITION BY uniquepid ORDER BY hospitaldischargeyear, patienthealthsystemstayid, hospitaladmitoffset DESC, stay_id
    ) = 1 AS first_stay,
    'eICU' AS hospital, hospitalid AS site,
    challenge_age(if(age LIKE '>%', 90, try_cast(age AS DOUBLE))) AS "Age",
    CASE lower(gender) WHEN 'male' THEN 1 WHEN 'female' THEN 0 END::DOUBLE AS "Gender",
    CASE unittype WHEN 'MICU' THEN 1 WHEN 'SICU' THEN 0 END::DOUBLE AS "Unit1",
    1 - "Unit1" AS "Unit2",
    hospitaladmitoffset / 60 AS "HospAdmTime",
    coalesce(patienthealthsystemstayid IN (FROM recorded_hospital_stays), false) AS antibiotics_recorded
FROM all_patient WHERE hours IS NOT NULL AND stay_id IS NOT NULL AND hospital_stay IS NOT NULL AND uniquepid IS NOT NULL;

-- 40% of orders have a drug code and no name. They get the code's most frequent name. A code with no name anywhere is
-- an antibiotic if any order gives it the therapeutic class (gtc) 19, since hospitals classify one code differently.
CREATE TABLE drug_names AS
SELECT drughiclseqno,
    coalesce(
        first(drugname ORDER BY uses DESC, drugname) FILTER (drugname IS NOT NULL),
        if(bool_or(is_antibiotic_class), 'antibiotic', NULL)
    ) AS usual_name
FROM (
    SELECT drughiclseqno, drugname, count(*) AS uses, bool_or(gtc = 19) AS is_antibiotic_class
    FROM all_medication GROUP BY 1, 2
)
GROUP BY 1;

-- ==== For each batch of patients ====

-- Labs, drugs and cultures are filed under one unit stay, but count for each unit stay of that hospital stay.
CREATE OR REPLACE TABLE same_hospital_stay AS
SELECT filed.patientunitstayid, own.stay_id, coalesce(round(60 * (own."HospAdmTime" - filed."HospAdmTime")), 0) AS shift
FROM stays filed JOIN stays own USING (hospital_stay);

-- The monitor stores an unvalidated value every few minutes. The hourly median suppresses sensor artifacts,
-- and is known when its last value is.
CREATE OR REPLACE VIEW monitor AS
WITH samples AS (
    UNPIVOT vitalPeriodic ON COLUMNS(* EXCLUDE (patientunitstayid, observationoffset)) INTO NAME item VALUE number
    UNION ALL
    UNPIVOT vitalAperiodic ON COLUMNS(* EXCLUDE (patientunitstayid, observationoffset)) INTO NAME item VALUE number
)
SELECT patientunitstayid AS stay_id, max(observationoffset) / 60 AS hour, variable, median(number) AS value
FROM samples JOIN items ON items.item = samples.item AND source LIKE 'vital%'
GROUP BY stay_id, variable, samples.item, ceil(observationoffset / 60);

CREATE OR REPLACE TABLE chart AS
WITH charted AS (
    SELECT patientunitstayid AS stay_id, nursingchartoffset / 60 AS hour, nursingchartentryoffset / 60 AS stored,
        'nurseCharting' AS source, item, nursingchartvalue AS raw_text
    FROM nurseCharting
    UNION ALL
    SELECT patientunitstayid, respchartoffset / 60, respchartentryoffset / 60, 'respiratoryCharting', item, respchartvalue
    FROM respiratoryCharting
)
SELECT stay_id, hour, stored,
    if(variable IN ('Ventilator', 'Oxygen_device'), 'Ventilated'::variable_name, variable) AS variable,
    CASE
        WHEN items.variable = 'Ventilator' THEN if(raw_text IS NULL, NULL, 1)
        -- The device is free text. A tube does not show whether a ventilator is attached.
        WHEN items.variable = 'Oxygen_device' THEN CASE
            WHEN regexp_matches(raw_text, '(?i)\bvent(ilator)?\b') THEN 1
            WHEN NOT regexp_matches(coalesce(raw_text, 'none'), '(?i)tube|\bett\b|other|^\d') THEN 0
        END
        ELSE convert_unit(items.variable, parse_number(raw_text), "add", multiply)
    END AS value
FROM charted JOIN items USING (source, item);

CREATE OR REPLACE VIEW coma_totals AS FROM chart WHERE variable = 'GCS';

CREATE OR REPLACE VIEW ventilation AS FROM chart WHERE variable = 'Ventilated';

-- Only a result's last revision is used, from the time of that revision. Blood gases do not say what was sampled,
-- and are taken as arterial, as their names say. Some hospitals give a base deficit its minus sign, and some do not.
CREATE OR REPLACE VIEW labs AS
SELECT DISTINCT stay_id, (labresultoffset + shift) / 60 AS hour, (labresultrevisedoffset + shift) / 60 AS stored, variable,
    convert_unit(variable, if(multiply < 0, abs(number), number), "add", multiply) AS value,
    if(labresultrevisedoffset < last_revision, 'a result that was revised later', NULL) AS problem
FROM (
    SELECT *, coalesce(labresult, parse_number(labresulttext)) AS number,
        max(labresultrevisedoffset) FILTER (number IS NOT NULL)
            OVER (PARTITION BY patientunitstayid, item, labresultoffset) AS last_revision
    FROM lab
) results
JOIN items ON items.item = results.item AND source = 'lab' JOIN same_hospital_stay USING (patientunitstayid);

-- Each hospital names its own outputs. Counts of voids, and urine mixed with stool or irrigant, are not urine volumes.
CREATE OR REPLACE VIEW urine AS
SELECT patientunitstayid AS stay_id, intakeoutputoffset / 60 AS hour, intakeoutputentryoffset / 60 AS stored,
    cellvaluenumeric AS value
FROM intakeOutput
WHERE regexp_matches(cellpath, '(?i)\|output \(ml\)\|.*(urin|foley|void|urethral|straight cath|indwelling cath|nephrostomy|urostomy|condom)')
    AND NOT regexp_matches(cellpath, '(?i)count|occurrence|unmeasured|incontinen|stool|irrig|number|#');

CREATE OR REPLACE TABLE observations AS
SELECT stay_id, hour, stored, variable, value, NULL::VARCHAR AS problem FROM chart WHERE variable <> 'GCS'
UNION ALL SELECT stay_id, hour, stored, 'GCS'::variable_name, value, NULL FROM correct_ventilated_coma_scale('coma_totals', 'ventilation')
UNION ALL SELECT stay_id, hour, hour, variable, value, NULL FROM monitor
UNION ALL SELECT stay_id, hour, stored, variable, value, problem FROM labs
UNION ALL SELECT stay_id, hour, stored, 'Urine'::variable_name, value, NULL FROM urine;

-- An infusion's unit is the suffix of its name. A rate in mL/h needs the bag's milligrams and millilitres, which few rows give.
CREATE OR REPLACE TABLE pressor_rates AS
SELECT stay_id, infusionoffset / 60 AS started,
    CASE
        WHEN regexp_matches(drugname, '(?i)norepi|levophed|noradrenalin') THEN 'Norepinephrine'
        WHEN regexp_matches(drugname, '(?i)epinephrine|adrenalin|^epi\b') THEN 'Epinephrine'
        WHEN regexp_matches(drugname, '(?i)dopamine') THEN 'Dopamine'
        WHEN regexp_matches(drugname, '(?i)dobut') THEN 'Dobutamine'
    END::variable_name AS variable,
    try_cast(drugrate AS DOUBLE) AS charted,
    usable_weight(coalesce(try_cast(patientweight AS DOUBLE), admission_weight)) AS kilograms,
    CASE lower(regexp_extract(drugname, '\(([^()]*)\)$', 1))
        WHEN 'mcg/kg/min' THEN charted
        WHEN 'mcg/min' THEN charted / kilograms
        WHEN 'ml/hr' THEN charted / 60 / kilograms
            * 1000 * nullif(try_cast(drugamount AS DOUBLE), 0) / nullif(try_cast(volumeoffluid AS DOUBLE), 0)
    END AS dose
FROM infusionDrug JOIN stays USING (patientunitstayid) WHERE variable IS NOT NULL;

-- An infusion whose dose cannot be computed gets 0.01, which scores that drug's minimum SOFA points.
CREATE OR REPLACE VIEW infusions AS
SELECT stay_id, variable, started,
    get_rate_end(started, lead(started) OVER (PARTITION BY stay_id, variable ORDER BY started, charted, dose)) AS ended,
    started AS stored, coalesce(dose, 0.01 * sign(charted)) AS rate, NULL::VARCHAR AS problem
FROM pressor_rates;

-- An order with neither a name nor a code is an antibiotic if its own class is 19. A stop of 0 is NULL.
CREATE OR REPLACE VIEW orders AS
SELECT stay_id, (drugstartoffset + shift) / 60 AS started, (nullif(drugstopoffset, 0) + shift) / 60 AS stopped,
    (drugorderoffset + shift) / 60 AS stored, coalesce(drugname, usual_name, if(gtc = 19, 'antibiotic', NULL)) AS drug,
    routeadmin AS route, if(drugordercancelled, 'a cancelled order', NULL) AS problem
FROM medication LEFT JOIN drug_names USING (drughiclseqno) JOIN same_hospital_stay USING (patientunitstayid);

CREATE OR REPLACE VIEW cultures AS
SELECT stay_id, (culturetakenoffset + shift) / 60 AS hour, hour AS stored, culturesite AS specimen
FROM microLab JOIN same_hospital_stay USING (patientunitstayid);

CREATE OR REPLACE VIEW notes AS
SELECT 'Some vasopressor rates have no usable unit. They score the fewest SOFA points of their drug.'
FROM pressor_rates WHERE dose IS NULL AND charted > 0 LIMIT 1;
