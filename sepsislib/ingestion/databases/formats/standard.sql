-- Logic shared by the standard formats, on the views that each creates. `link_id` joins a row to its patient's stays.
--   icu_transfers    (link_id, subject_id, stay_name, intime, outtime, location, hospital, admittime, age, gender, defect)
--   all_measurements (link_id, time, stored, item, number, raw_text, row_unit, series, problem)
--   all_drugs        (link_id, started, stopped, drug, route, is_dose, problem)
--   all_cultures     (link_id, time, specimen)
--   used_categories  (field, source, cell), for each cell that must have a meaning in categories.csv
--   recorded_links   (link_id), if the format shows otherwise than by a stay's own rows that medications were recorded
-- `defect` and `problem` are reasons for excluding a row. A frequent defect is an error.

-- Database servers write an empty date as 1900 or 9999. A transfer with no end lasts until the last heart rate.
CREATE TABLE checked_transfers AS
WITH transfers AS (
    SELECT * REPLACE (if(year(outtime) BETWEEN 1901 AND 8999, outtime, NULL) AS outtime) FROM icu_transfers
), last_vitals AS (
    SELECT link_id, max(time) AS last_time FROM all_measurements
    WHERE link_id IN (SELECT link_id FROM transfers WHERE outtime IS NULL)
        AND item::VARCHAR IN (SELECT item FROM items WHERE variable = 'HR')
    GROUP BY 1
)
SELECT * EXCLUDE (defect), outtime IS NULL AS is_open, coalesce(outtime, greatest(intime, last_time)) AS endtime,
    CASE
        WHEN defect IS NOT NULL THEN defect
        WHEN link_id IS NULL OR subject_id IS NULL THEN 'no patient'
        WHEN intime IS NULL THEN 'no start time'
        WHEN endtime < intime THEN 'an end before their start'
        WHEN hours_between(intime, endtime) > 8766 THEN 'a duration of over a year'
    END AS defect
FROM transfers LEFT JOIN last_vitals USING (link_id);

-- ICU transfers that overlap, or are at most an hour apart, are one stay. Its attributes are those of the first.
CREATE TABLE merged_stays AS
WITH gaps AS (
    SELECT *, hours_between(max(endtime) OVER (
        PARTITION BY link_id ORDER BY intime, endtime ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), intime) AS gap
    FROM checked_transfers WHERE defect IS NULL
), numbered AS (
    SELECT *, count(*) FILTER (WHERE gap IS NULL OR gap > 1) OVER (PARTITION BY link_id ORDER BY intime) AS number FROM gaps
)
SELECT link_id, number, max(endtime) AS endtime, bool_or(is_open) AS is_open,
    unnest(min({intime: intime, first_name: stay_name, subject_id: subject_id, location: location, hospital: hospital,
        admittime: admittime, age: age, gender: gender}))
FROM numbered GROUP BY 1, 2;

CREATE TABLE linked AS SELECT DISTINCT link_id FROM merged_stays;

CREATE TABLE linked_drugs AS
SELECT *, if(drug IS NULL AND problem IS NULL, 'no drug name', NULL) AS defect
FROM all_drugs d SEMI JOIN merged_stays s ON s.link_id = d.link_id AND (started IS NULL
    OR hours_between(endtime, started) <= hours_after_stay()
    AND hours_between(intime, greatest(started, stopped)) >= -hours_before_stay() - 48)
WHERE reads_treatments();

-- Every ICU patient is given some drug. A stay with none was not linked to the pharmacy, so it cannot be a control.
CREATE TABLE all_stays AS
SELECT (row_number() OVER (ORDER BY stay_name))::INTEGER AS stay_id, * FROM (
    SELECT coalesce(first_name, concat(link_id, '-', number)) AS stay_name, link_id, subject_id, intime,
        intime AS admitted, hours_between(intime, endtime) AS hours, if(is_open, NULL, hours) AS discharge_hour,
        row_number() OVER (PARTITION BY subject_id ORDER BY intime, link_id) = 1 AS first_stay,
        hospital, challenge_age(age) AS "Age", gender::DOUBLE AS "Gender",
        CASE location WHEN 'medical' THEN 1 WHEN 'surgical' THEN 0 END::DOUBLE AS "Unit1", 1 - "Unit1" AS "Unit2",
        hours_between(intime, admittime) AS "HospAdmTime",
        NOT reads_treatments() OR link_id IN (FROM recorded_links) OR EXISTS (
            FROM linked_drugs d WHERE d.link_id = s.link_id AND problem IS NULL
                AND d.started <= s.endtime AND hours_between(s.intime, coalesce(d.stopped, d.started)) >= -hours_before_stay()
        ) AS antibiotics_recorded
    FROM merged_stays s
);

CREATE TABLE antibiotic_rows AS
SELECT * EXCLUDE (defect) REPLACE (if(hours_between(started, stopped) <= 8766, stopped, NULL) AS stopped)
FROM linked_drugs
SEMI JOIN (FROM (SELECT DISTINCT drug FROM linked_drugs) WHERE is_antibiotic(drug)) USING (drug);

-- Filled by units.py. Values convert to the standard unit as (value + add) * multiply.
CREATE TABLE conversions AS
SELECT item, row_unit, NULL::variable_name AS variable, problem, 0::DOUBLE AS "add", 0::DOUBLE AS multiply,
    0::DOUBLE AS delay, false AS needs_weight
FROM all_measurements LIMIT 0;

-- ==== For each batch of patients ====

CREATE OR REPLACE TABLE chart AS
WITH converted AS (
    SELECT link_id, time, stored, variable, delay, series, needs_weight, coalesce(m.problem, c.problem) AS problem,
        coalesce(number, parse_number(raw_text)) AS parsed,
        read_chart_value(variable, raw_text, number, if(m.row_unit = '',
            convert_unit(variable, parsed, "add", multiply), round((parsed + "add") * multiply, 6))) AS value
    FROM all_measurements m SEMI JOIN stays USING (link_id) JOIN conversions c USING (item, row_unit)
)
SELECT stay_id, hours_between(intime, time) AS hour, coalesce(hours_between(intime, stored), hour + delay) AS stored,
    variable, value, series, needs_weight, stored IS NULL AND delay > 0 AS is_delay_assumed,
    CASE WHEN problem IS NOT NULL THEN problem WHEN time IS NULL THEN 'no time'
        WHEN stay_id IS NULL THEN 'too long before or after the stay' END AS problem
FROM converted LEFT JOIN stays ON stays.link_id = converted.link_id
    AND hours_between(intime, time) BETWEEN -hours_before_stay() AND hours;

CREATE OR REPLACE VIEW ventilation AS
FROM chart WHERE variable IN ('Ventilated', 'Ventilator', 'Oxygen_device') AND problem IS NULL;

CREATE OR REPLACE VIEW coma_totals AS
SELECT stay_id, hour, stored, value FROM chart WHERE variable = 'GCS' AND problem IS NULL
UNION ALL FROM sum_coma_scale('chart');

CREATE OR REPLACE VIEW observations AS
SELECT stay_id, hour, stored,
    if(variable IN ('Ventilator', 'Oxygen_device'), 'Ventilated'::variable_name, variable) AS variable, value, problem
FROM chart
WHERE variable <> 'Weight' AND (problem IS NOT NULL OR variable NOT IN (
    'GCS', 'GCS_eyes', 'GCS_verbal', 'GCS_motor', 'Norepinephrine', 'Epinephrine', 'Dopamine', 'Dobutamine'
))
UNION ALL
SELECT stay_id, hour, stored, 'GCS'::variable_name, value, NULL FROM correct_ventilated_coma_scale('coma_totals', 'ventilation');

-- A rate holds until the next row of its order, the next positive rate of its drug, or the end of the stay. A rate that
-- is not per kilogram needs a recorded weight. Without one it is 0.01, which scores that drug's minimum SOFA points.
CREATE OR REPLACE TABLE infusions AS
WITH weights AS (
    SELECT stay_id, median(value) AS kilograms FROM chart
    WHERE variable = 'Weight' AND value = usable_weight(value) AND problem IS NULL GROUP BY 1
)
SELECT stay_id, variable, hour AS started, stored,
    least(
        lead(hour) OVER (PARTITION BY stay_id, variable, series ORDER BY hour, value),
        min(if(value > 0, hour, NULL)) OVER (
            PARTITION BY stay_id, variable ORDER BY hour RANGE BETWEEN 1e-6 FOLLOWING AND UNBOUNDED FOLLOWING
        ),
        hours
    ) AS ended,
    if(needs_weight, coalesce(value / kilograms, 0.01 * sign(value)), value) AS rate,
    needs_weight AND kilograms IS NULL AND value > 0 AS lacks_weight, NULL::VARCHAR AS problem
FROM chart JOIN stays USING (stay_id) LEFT JOIN weights USING (stay_id)
WHERE variable IN ('Norepinephrine', 'Epinephrine', 'Dopamine', 'Dobutamine') AND problem IS NULL AND value IS NOT NULL;

-- Doses of one drug and route that are under 48 hours apart are one order, which ends a day after its last dose.
CREATE OR REPLACE VIEW orders AS
WITH timed AS (
    SELECT stay_id, hours_between(intime, a.started) AS started,
        coalesce(hours_between(intime, a.stopped), if(extends_open_orders() AND NOT is_dose, hours, NULL)) AS stopped,
        drug, route, is_dose AND problem IS NULL AS is_given_dose, problem
    FROM antibiotic_rows a JOIN stays USING (link_id)
    WHERE a.started IS NULL OR hours_between(intime, a.started) <= hours + hours_after_stay()
        AND hours_between(intime, greatest(a.started, a.stopped)) >= -hours_before_stay() - 48
), gaps AS (
    SELECT *, started - lag(started) OVER (PARTITION BY stay_id, drug, route ORDER BY started) AS gap
    FROM timed WHERE is_given_dose
), courses AS (
    SELECT *, count(*) FILTER (WHERE gap IS NULL OR gap >= 48) OVER (PARTITION BY stay_id, drug, route ORDER BY started) AS course
    FROM gaps
)
SELECT stay_id, started, stopped, started AS stored, drug, route, problem FROM timed WHERE NOT is_given_dose
UNION ALL
SELECT stay_id, min(started), max(greatest(started + 24, stopped)), min(started), drug, route, NULL
FROM courses GROUP BY stay_id, drug, route, course;

CREATE OR REPLACE VIEW cultures AS
SELECT stay_id, hours_between(intime, time) AS hour, hour AS stored, specimen
FROM all_cultures JOIN stays USING (link_id) WHERE reads_treatments();

CREATE OR REPLACE VIEW notes AS
(SELECT 'A laboratory result with no stored time counts as known an hour after the draw, or 15 minutes for a blood gas.'
FROM chart WHERE is_delay_assumed LIMIT 1)
UNION ALL
(SELECT 'Some vasopressor rates are not per kilogram and have no weight. They score the fewest SOFA points of their drug.'
FROM infusions WHERE lacks_weight LIMIT 1);
