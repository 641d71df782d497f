"""Airflow's simple login, with the rights by DAG that larger auth managers have."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class RestrictingAuthManager(SimpleAuthManager):
    """The guest may not read the DAG `private`, nor the XComs of the DAG `sealed`."""

    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        asked = user.username, details and details.id, access_entity
        if asked in {("guest", "private", None), ("guest", "sealed", DagAccessEntity.XCOM)}:
            return False
        return super().is_authorized_dag(
            method=method, user=user, access_entity=access_entity, details=details
        )
