-- Macros shared by every database's SQL.

CREATE MACRO hours_between(earlier, later) AS (epoch_us(later) - epoch_us(earlier)) / 3.6e9;

-- A result past the assay's limit is stored as text, such as "<5" or "GREATER THAN 10". It is taken as that limit,
-- unless a comma makes it ambiguous.
CREATE MACRO parse_number(raw_text) AS coalesce(
    try_cast(rtrim(raw_text, '%') AS DOUBLE),
    try_cast(regexp_extract(raw_text, '(?i)^(?:[<>]=?|(?:less|greater) than)\s*(-?\d*\.?\d+)($|[^\d.,]|[.,](\D|$))', 1) AS DOUBLE),
    try_cast(regexp_extract(raw_text, '(?i)^(\d*\.?\d+) is (?:highest|lowest)', 1) AS DOUBLE)
);

-- FiO2 is sometimes entered as a fraction instead of a percentage.
CREATE MACRO convert_unit(variable, number, plus, times) AS
    if(variable = 'FiO2' AND number <= 1, number, round((number + plus) * times, 4));

-- Ages over 89 are masked in MIMIC and eICU. The Challenge's files give them as 100.
CREATE MACRO challenge_age(years) AS if(years >= 90, 100, years)::DOUBLE;

-- A drug charted per minute is divided by this weight if the patient's own is missing or impossible.
CREATE MACRO usable_weight(kilograms) AS if(kilograms BETWEEN 20 AND 400, kilograms, 80);

-- An intermittently charted rate is carried forward until the next one, for six hours at most.
CREATE MACRO get_rate_end(hour, next_hour) AS least(hour + 6, coalesce(next_hour, hour));

-- The value of a bedside item that may be text. `converted` is the value of any other item.
CREATE MACRO read_chart_value(variable, raw_text, number, converted) AS CASE variable
    WHEN 'Ventilator' THEN CASE WHEN raw_text = 'Standby' THEN 0 WHEN raw_text IS NOT NULL OR number IS NOT NULL THEN 1 END
    -- A tube does not show whether a ventilator is attached. Any other device, or none, means no ventilation.
    WHEN 'Oxygen_device' THEN if(regexp_matches(raw_text, '(?i)tube|ventilator|other'), NULL, 0)
    WHEN 'GCS_verbal' THEN if(raw_text IN ('1.0 ET/Trach', 'No Response-ETT'), 0, number)
    ELSE converted
END;

-- A GCS component that was not charted is taken from the last six hours, or as normal. An intubated patient
-- (a verbal score of 0) cannot be scored, and is given 15, so that sedation does not score as CNS dysfunction.
CREATE MACRO sum_coma_scale(chart) AS TABLE
WITH parts AS (
    SELECT stay_id, hour, max(stored) AS stored, max(if(variable = 'GCS_eyes', value, NULL)) AS eyes,
        max(if(variable = 'GCS_verbal', value, NULL)) AS verbal, max(if(variable = 'GCS_motor', value, NULL)) AS motor
    FROM query_table(chart)
    WHERE variable IN ('GCS_eyes', 'GCS_verbal', 'GCS_motor') AND problem IS NULL AND value IS NOT NULL
    GROUP BY 1, 2
), completed AS (
    SELECT stay_id, hour, stored,
        coalesce(last_value(eyes IGNORE NULLS) OVER recent, 4) AS eyes,
        coalesce(last_value(verbal IGNORE NULLS) OVER recent, 5) AS verbal,
        coalesce(last_value(motor IGNORE NULLS) OVER recent, 6) AS motor
    FROM parts WINDOW recent AS (PARTITION BY stay_id ORDER BY hour RANGE 6.0001 PRECEDING)
)
SELECT stay_id, hour, stored, if(verbal = 0, 15, eyes + verbal + motor) AS value FROM completed;

-- For a source that does not mark an intubated patient's GCS, which is 11 at most. As above it is taken as 15, here if a
-- ventilator was charted in the last eight hours.
CREATE MACRO correct_ventilated_coma_scale(totals, ventilation_rows) AS TABLE
SELECT scale.stay_id, scale.hour, scale.stored,
    if(support.value = 1 AND scale.hour - support.hour <= 8 AND scale.value BETWEEN 3 AND 11, 15, scale.value) AS value
FROM query_table(totals) scale
ASOF LEFT JOIN (
    SELECT stay_id, hour, max(value) AS value FROM query_table(ventilation_rows) WHERE value IS NOT NULL GROUP BY 1, 2
) support ON support.stay_id = scale.stay_id AND scale.hour >= support.hour;
