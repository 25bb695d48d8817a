"""The step that forward books use until they are on the driver."""
