"""What Airflow learns of this provider. Every Airflow process calls it, so it imports nothing."""

from typing import Any

_INTEGRATION = "Tablewright"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-tablewright",
        "name": _INTEGRATION,
        "description": "Maintain Apache Iceberg and Delta Lake tables, with no JVM.",
        "integrations": [{"integration-name": _INTEGRATION, "tags": ["software"]}],
        "extra-links": ["tablewright.visibility.links.TableHealthLink"],
        "config": {
            "tablewright": {
                "description": "Settings of Tablewright's tasks.",
                "options": {
                    "health_timeout": {
                        "description": "The most seconds that an operator waits for the table's "
                        "health, before and again after its work. 0 turns this off.",
                        "version_added": "0.1.0",
                        "type": "float",
                        "example": None,
                        "default": "5",
                    }
                },
            }
        },
        **{
            kind: [{"integration-name": _INTEGRATION, "python-modules": [f"tablewright.{kind}"]}]
            for kind in ("hooks", "operators", "sensors", "triggers")
        },
    }
