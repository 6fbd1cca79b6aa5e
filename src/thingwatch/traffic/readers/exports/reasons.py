"""Why an export's records are left out, as the summary says it."""

BROKEN_EXPORT = "broken export"
NO_TEMPLATE = "no template"
NOT_A_FLOW = "not a flow record"
NOT_ALLOWED = "not from an allowed exporter"
