"""The standard formats CLIF, OMOP and MEDS, in their official layouts."""

from sepsislib.ingestion.databases.formats.clif import CLIF
from sepsislib.ingestion.databases.formats.meds import MEDS
from sepsislib.ingestion.databases.formats.omop import OMOP

FORMATS = (CLIF, OMOP, MEDS)
