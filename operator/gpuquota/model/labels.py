"""The values of the labels by which hours are kept."""

NO_VALUE = ""  # the label is missing or empty
OTHER = "(other)"  # the values past a bound, together. No label can have this value.
