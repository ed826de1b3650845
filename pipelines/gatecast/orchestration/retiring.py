"""Stops the schedules that the configs no longer ask for."""

from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter

PAGE = 200
"""The most that a server gives at once."""


def unschedule(origins: list[str], scheduled: list[str]) -> dict[str, list[str]]:
    """Deletes the schedules of these origins' deployments, but for those named in `scheduled`.

    The deployments stay. This is also a step of the generated `prefect.yaml`, since
    `prefect deploy` (3.10) takes an empty list of schedules to mean no change.
    """
    ours = DeploymentFilter.model_validate({"tags": {"any_": origins}})
    stopped, offset = [], 0
    with get_client(sync_client=True) as client:
        while page := client.read_deployments(deployment_filter=ours, limit=PAGE, offset=offset):
            offset += len(page)
            for deployment in (one for one in page if one.schedules):
                name = f"{client.read_flow(deployment.flow_id).name}/{deployment.name}"
                if name not in scheduled:
                    stopped.append(name)
                    for schedule in deployment.schedules:
                        client.delete_deployment_schedule(deployment.id, schedule.id)
    return {"stopped": stopped}
