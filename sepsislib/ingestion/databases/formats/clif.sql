-- Convert CLIF's tables to the views of standard.sql. Items are in clif_items.csv, and other categories in categories.csv.

-- A transfer with no end lasts until the next transfer or the hospital discharge, if there is one.
CREATE VIEW icu_transfers AS
SELECT hospitalization_id AS link_id, patient_id AS subject_id, NULL::VARCHAR AS stay_name, in_dttm AS intime,
    coalesce(out_dttm, next_dttm, discharge_dttm) AS outtime, get_meaning('location_type', location_type) AS location,
    coalesce(hospital_id, 'CLIF') AS hospital, admission_dttm AS admittime, age_at_admission AS age,
    CASE lower(sex_category) WHEN 'male' THEN 1 WHEN 'female' THEN 0 END AS gender, NULL::VARCHAR AS defect
FROM (
    SELECT *, min(in_dttm) OVER (
        PARTITION BY hospitalization_id ORDER BY in_dttm RANGE BETWEEN INTERVAL 1 SECOND FOLLOWING AND UNBOUNDED FOLLOWING
    ) AS next_dttm
    FROM all_clif_adt
)
LEFT JOIN all_clif_hospitalization USING (hospitalization_id) LEFT JOIN all_clif_patient USING (patient_id)
WHERE get_meaning('location', location_category) = 'icu';

CREATE VIEW vasopressors AS
FROM all_clif_medication_admin_continuous
WHERE item IN (SELECT item FROM items WHERE variable IN ('Norepinephrine', 'Epinephrine', 'Dopamine', 'Dobutamine'))
    AND lower(med_route_category) IS DISTINCT FROM 'inhaled';

CREATE VIEW all_measurements AS
SELECT hospitalization_id AS link_id, recorded_dttm AS time, NULL::TIMESTAMP AS stored, item, vital_value AS number,
    NULL::VARCHAR AS raw_text, '' AS row_unit, NULL::VARCHAR AS series, NULL::VARCHAR AS problem
FROM all_clif_vitals
UNION ALL
SELECT hospitalization_id, coalesce(lab_collect_dttm, lab_result_dttm), lab_result_dttm, item, lab_value_numeric,
    if(lab_value_numeric IS NULL, lab_value, NULL), coalesce(nullif(lower(reference_unit), '(no units)'), ''), NULL,
    if(get_meaning('specimen', lab_specimen_category) = 'blood', NULL, 'a specimen that is not blood')
FROM all_clif_labs
UNION ALL
SELECT hospitalization_id, recorded_dttm, NULL, 'fio2set', fio2_set, NULL, '', NULL, NULL
FROM all_clif_respiratory_support WHERE fio2_set IS NOT NULL
UNION ALL
-- The device is charted only when it changes, so a ventilator setting in a row with no device means ventilation.
SELECT hospitalization_id, recorded_dttm, NULL, 'devicecategory',
    CASE get_meaning('device', device_category) WHEN 'ventilator' THEN 1 WHEN 'no ventilator' THEN 0
        ELSE if(coalesce(peep_set, tidal_volume_set) > 0, 1, NULL) END AS number, NULL, '', NULL, NULL
FROM all_clif_respiratory_support WHERE number IS NOT NULL AND 'devicecategory' IN (SELECT item FROM items)
UNION ALL
SELECT hospitalization_id, recorded_dttm, NULL, item, numerical_value, NULL, '', NULL, NULL FROM all_clif_patient_assessments
UNION ALL
SELECT hospitalization_id, recorded_dttm, NULL, item, output_value, NULL, coalesce(output_unit, ''), NULL, NULL
FROM all_clif_output WHERE lower(output_unit) IS DISTINCT FROM 'occurrences'
UNION ALL
SELECT hospitalization_id, admin_dttm, NULL, item, if(action = 'stopped', 0, med_dose), NULL,
    if(action = 'stopped', 'mcg/kg/min', coalesce(med_dose_unit, '')), med_order_id,
    if(action IN ('stopped', 'running'), NULL, 'ignored by the mapping')
FROM (SELECT *, get_meaning('infusion_action', mar_action_category) AS action FROM vasopressors);

CREATE VIEW doses AS
SELECT *, replace(coalesce(nullif(lower(med_category), 'other'), med_name, 'other'), '_', ' ') AS drug
FROM all_clif_medication_admin_intermittent;

CREATE VIEW all_drugs AS
SELECT hospitalization_id AS link_id, admin_dttm AS started, NULL::TIMESTAMP AS stopped, drug,
    coalesce(get_meaning('route', med_route_category), med_route_category) AS route, true AS is_dose,
    CASE
        WHEN get_meaning('dose_action', mar_action_category) IS DISTINCT FROM 'given' OR med_dose = 0 THEN 'a dose that was not given'
        WHEN route = 'ignored' THEN 'ignored by the mapping'
    END AS problem
FROM doses;

-- The table has selected drugs only, so a stay may have no row. It is enough that its hospital has one.
CREATE VIEW recorded_links AS
SELECT link_id FROM icu_transfers
WHERE hospital IN (SELECT hospital FROM icu_transfers SEMI JOIN all_drugs USING (link_id));

-- Only its name tells a screening swab from a diagnostic culture.
CREATE VIEW all_cultures AS
SELECT hospitalization_id AS link_id, collect_dttm AS time,
    CASE get_meaning('fluid', fluid_category) WHEN 'blood' THEN 'blood'
        ELSE if(culture(coalesce(fluid_name, 'wound')) IS NULL, fluid_name, 'wound') END AS specimen
FROM all_clif_microbiology_culture
WHERE get_meaning('method', method_category) = 'culture' AND get_meaning('fluid', fluid_category) IN ('blood', 'other');

CREATE VIEW used_categories AS
SELECT 'location' AS field, 'clif_adt.location_category' AS source, location_category AS cell FROM all_clif_adt
UNION ALL SELECT 'specimen', 'clif_labs.lab_specimen_category', lab_specimen_category FROM all_clif_labs
UNION ALL SELECT 'device', 'clif_respiratory_support.device_category', device_category FROM all_clif_respiratory_support
    WHERE 'devicecategory' IN (SELECT item FROM items)
UNION ALL SELECT 'infusion_action', 'clif_medication_admin_continuous.mar_action_category', mar_action_category FROM vasopressors
UNION ALL SELECT 'dose_action', 'clif_medication_admin_intermittent.mar_action_category', mar_action_category FROM doses
    SEMI JOIN (FROM (SELECT DISTINCT drug FROM doses) WHERE is_antibiotic(drug)) USING (drug)
UNION ALL SELECT 'fluid', 'clif_microbiology_culture.fluid_category', fluid_category FROM all_clif_microbiology_culture
UNION ALL SELECT 'method', 'clif_microbiology_culture.method_category', method_category FROM all_clif_microbiology_culture;
