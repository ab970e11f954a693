-- Logic shared by MIMIC-III and MIMIC-IV, on the views that each creates. Items are in mimic_items.csv.

CREATE OR REPLACE TABLE chart AS
SELECT stay_id, hours_between(intime, charttime) AS hour, hours_between(intime, storetime) AS stored, variable,
    read_chart_value(variable, c.value, valuenum,
        convert_unit(variable, coalesce(valuenum, parse_number(c.value)), "add", multiply)) AS value,
    if(error, 'flagged as an error', NULL) AS problem
FROM chart_rows c JOIN items USING (item) JOIN stays USING (stay_id)
WHERE variable <> 'Weight';

-- Labs carry no stay id and some no admission id, so they are matched by patient and time.
CREATE OR REPLACE VIEW labs AS
WITH specimens AS (
    SELECT subject_id, sample, bool_and(rtrim(raw_text, '.') = 'ART') AS arterial
    FROM lab_rows JOIN items USING (item) WHERE variable = 'Specimen' GROUP BY 1, 2
)
SELECT stay_id, hours_between(intime, charttime) AS hour,
    -- With no stored time, assume 15 minutes for a blood gas (items below 50830) and an hour for the rest.
    coalesce(hours_between(intime, storetime), hour + if(item < 50830, 0.25, 1)) AS stored, variable,
    convert_unit(variable, coalesce(valuenum, parse_number(raw_text)), "add", multiply) AS value,
    CASE
        WHEN stay_id IS NULL THEN 'too long before or after the stay'
        -- PaO2 needs a sample marked arterial. The other gases need one that is not marked as something else.
        WHEN variable = 'PaO2' AND arterial IS NOT TRUE THEN 'a blood gas that is not arterial'
        WHEN variable IN ('pH', 'PaCO2', 'SaO2', 'BaseExcess') AND NOT arterial THEN 'a blood gas that is not arterial'
    END AS problem
FROM lab_rows l JOIN items USING (item) LEFT JOIN specimens USING (subject_id, sample)
LEFT JOIN stays ON stays.subject_id = l.subject_id
    AND hours_between(intime, charttime) BETWEEN -hours_before_stay() AND hours
WHERE variable <> 'Specimen';

CREATE OR REPLACE TABLE observations AS
SELECT stay_id, hour, stored,
    if(variable IN ('Ventilator', 'Oxygen_device'), 'Ventilated'::variable_name, variable) AS variable, value, problem
FROM chart WHERE variable NOT IN ('GCS_eyes', 'GCS_verbal', 'GCS_motor') OR problem IS NOT NULL OR value IS NULL
UNION ALL
SELECT stay_id, hour, stored, 'GCS'::variable_name, value, NULL FROM sum_coma_scale('chart')
UNION ALL
FROM labs
UNION ALL
-- Bladder irrigant is multiplied by -1, so that it is subtracted from the urine with which it drains.
SELECT stay_id, hours_between(intime, charttime), hours_between(intime, storetime), variable, value * multiply,
    if(error, 'flagged as an error', NULL)
FROM output_rows JOIN items USING (item) JOIN stays USING (stay_id);

CREATE OR REPLACE VIEW infusions AS
SELECT stay_id, variable, hours_between(intime, starttime) AS started, hours_between(intime, endtime) AS ended,
    hours_between(intime, storetime) AS stored,
    CASE rateuom
        WHEN 'mcg/min' THEN rate / usable_weight(patientweight)
        WHEN 'mg/kg/min' THEN rate * 1000
        ELSE rate
    END AS rate,
    if(statusdescription = 'Rewritten', 'a rewritten infusion', NULL) AS problem
FROM input_rows JOIN items USING (item) JOIN stays USING (stay_id)
UNION ALL BY NAME
FROM carevue_infusions;

-- A culture with a date and no time counts from midnight, and becomes known when that day ends.
CREATE OR REPLACE VIEW cultures AS
SELECT stay_id, hours_between(intime, coalesce(charttime, chartdate)) AS hour,
    hour + if(charttime IS NULL, 24, 0) AS stored, specimen
FROM culture_rows;

CREATE OR REPLACE VIEW notes AS
SELECT 'chartevents has no stored times, so its values count as known when they were charted.'
FROM chart HAVING count(*) > 0 AND count(stored) = 0;
