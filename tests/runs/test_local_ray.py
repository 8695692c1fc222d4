import inspect
import os
from pathlib import Path

from supertok_rl.runs.local_ray import loopback_environment


def test_rays_own_code_then_stays_on_loopback_and_does_not_probe_for_a_cloud(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib
    from ray._private import services
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    probes, before = [], dict(os.environ)
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: probes.append("probe"))
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: probes.append("route"))
    assert '"~/ray_bootstrap_config.yaml"' in inspect.getsource(UsageStatsHead.run)

    with loopback_environment(tmp_path) as for_workers:
        usage_lib.get_cluster_config_to_report(str(Path("~/ray_bootstrap_config.yaml").expanduser()))
        assert services.get_node_ip_address() == "127.0.0.1" and not usage_lib.usage_stats_enabled()
    assert probes == [] and for_workers == {"HOME": str(Path.home())} and dict(os.environ) == before

    usage_lib.get_cluster_config_to_report(str(tmp_path / "absent.yaml"))
    assert probes == ["probe"]
