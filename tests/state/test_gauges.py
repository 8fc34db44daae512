from netmon.engine.engine import Engine
from netmon.model.report import HostPort, Report
from netmon.model.thresholds import Thresholds
from netmon.state.readings import GAUGE_NUMBERS


def test_a_gauge_outlasts_readings_without_it_but_not_the_window_for_errors():
    engine, has_value = Engine(Thresholds(error_window_seconds=60)), []
    for second in range(10, 110, 20):
        port = HostPort(device="mlx5_0", port=1, gauges={"receive_power_dbm": -2.5} if second == 10 else {})
        engine.ingest(Report(schema=1, node="gpu01", boot_id="b", time=second, ports=[port]), second)
        engine.assess(second)
        has_value.append(engine.state.hosts.columns.has_gauge[GAUGE_NUMBERS["receive_power_dbm"], 0])
    assert has_value == [True, True, True, False, False]
