"""The statuses that Intel's collateral gives a platform's TCB."""

UP_TO_DATE = "UpToDate"
STATUSES = (  # all but Revoked
    UP_TO_DATE,
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
)
OUT_OF_DATE = STATUSES[-2:]
