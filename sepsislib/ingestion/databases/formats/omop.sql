-- Convert OMOP's tables to the views of standard.sql. Measurements are in omop_items.csv, and other concepts in categories.csv.
-- Rows are matched to stays by person and time, since a visit id is optional and the emergency visit may be another.

CREATE TABLE locations AS
SELECT *, coalesce(
    get_meaning('location', coalesce(care_site_name, 'unnamed')), get_meaning('location', visit_detail_concept_id),
    get_meaning('location', coalesce(place_of_service_concept_id, 0))
) AS location
FROM all_visit_detail LEFT JOIN all_care_site USING (care_site_id);

CREATE VIEW icu_transfers AS
SELECT locations.person_id AS link_id, person.person_id AS subject_id, visit_detail_id::VARCHAR AS stay_name,
    visit_detail_start_datetime AS intime, visit_detail_end_datetime AS outtime, location, 'OMOP' AS hospital,
    visit_start_datetime AS admittime, year(intime) - year_of_birth AS age,
    CASE gender_concept_id WHEN 8507 THEN 1 WHEN 8532 THEN 0 END AS gender,
    if(outtime IS NULL, 'no end time', NULL) AS defect  -- the model ends a current visit at the time of extraction
FROM locations LEFT JOIN all_person person ON person.person_id = locations.person_id
LEFT JOIN all_visit_occurrence USING (visit_occurrence_id)
WHERE location IN ('icu', 'medical', 'surgical');

CREATE VIEW culture_items AS SELECT try_cast(item AS BIGINT) AS item, * EXCLUDE (item) FROM items WHERE variable = 'Culture';

-- The source's unit counts only if there is no unit concept, because the value may have been converted.
CREATE VIEW all_measurements AS
SELECT person_id AS link_id, measurement_datetime AS time, NULL::TIMESTAMP AS stored, item, value_as_number AS number,
    if(number IS NULL, value_source_value, NULL) AS raw_text,
    CASE WHEN unit_concept_id <> 0 THEN coalesce(units.meaning, concat('concept ', unit_concept_id))
        ELSE coalesce(unit_source_value, '') END AS row_unit,
    NULL::VARCHAR AS series, NULL::VARCHAR AS problem
FROM all_measurement ANTI JOIN culture_items USING (item)
LEFT JOIN (FROM categories WHERE field = 'unit') units ON try_cast(units.value AS BIGINT) = unit_concept_id;

-- A drug with no concept is named by its source value, unless that is a bare code. An order with only a date for its
-- end lasts through that day.
CREATE VIEW all_drugs AS
SELECT person_id AS link_id, drug_exposure_start_datetime AS started,
    coalesce(drug_exposure_end_datetime, drug_exposure_end_date + INTERVAL 1 DAY) AS stopped,
    CASE WHEN drug_concept_id <> 0 THEN drugs.concept_name
        WHEN regexp_matches(drug_source_value, '\pL{4}') THEN drug_source_value END AS drug,
    coalesce(routes.concept_name, route_source_value) AS route, drug_type_concept_id,
    get_meaning('drug_type', drug_type_concept_id) AS kind,
    kind = 'dose' OR kind = 'dose or order' AND coalesce(hours_between(started, stopped) <= 24, true) AS is_dose,
    if(kind IN ('dose', 'order', 'dose or order'), NULL, 'not a hospital order or dose') AS problem
FROM all_drug_exposure
LEFT JOIN all_concept drugs ON drugs.item = drug_concept_id LEFT JOIN all_concept routes ON routes.item = route_concept_id;

CREATE VIEW recorded_links AS SELECT person_id FROM all_person WHERE false;

CREATE VIEW all_cultures AS
SELECT person_id AS link_id, measurement_datetime AS time, specimen
FROM all_measurement JOIN culture_items USING (item);

CREATE VIEW used_categories AS
SELECT 'location' AS field, 'care_site.care_site_name' AS source, care_site_name AS cell FROM locations
WHERE location IS NULL AND regexp_matches(care_site_name, '(?i)icu\b|\b(itu|ccu)\b|(intensive|critical) care')
UNION ALL
SELECT 'drug_type', 'drug_exposure.drug_type_concept_id', drug_type_concept_id::VARCHAR FROM all_drugs
SEMI JOIN (FROM (SELECT DISTINCT drug FROM all_drugs) WHERE is_antibiotic(drug)) USING (drug);
