"""A spec's [exit] table: what a shadow book must show before it may go to paper."""

from pydantic import Field, StrictFloat, StrictInt

from tarebook.workspace.files import Strict


class ExitCriteria(Strict):
    min_days: StrictInt = Field(default=60, ge=1)
    max_tracking_error_bps: StrictFloat = Field(default=400, gt=0)
    max_execution_cost_bps: StrictFloat = Field(default=75, gt=0)
