"""What Airflow learns of this provider. Every Airflow process calls it, so it imports nothing."""

from typing import Any

_INTEGRATION = "Tablewright"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-tablewright",
        "name": _INTEGRATION,
        "description": "Maintain Apache Iceberg and Delta Lake tables, with no JVM.",
        "integrations": [{"integration-name": _INTEGRATION, "tags": ["software"]}],
        **{
            kind: [{"integration-name": _INTEGRATION, "python-modules": [f"tablewright.{kind}"]}]
            for kind in ("hooks", "operators", "sensors")
        },
    }
