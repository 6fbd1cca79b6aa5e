from tests.traffic.packets import START
from thingwatch.gateway.watch import watch
from thingwatch.store import views
from thingwatch.store.database import Database

HEADER = (
    "#separator \\x09\n#path\tconn\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\t"
    "proto\tduration\torig_bytes\tresp_bytes\tconn_state\thistory\torig_pkts\tresp_pkts\n"
)
DEVICES = 2500


def line(second, source, port, outcome):
    text = f"{START + second} {source} {40000 + second} 198.51.100.7 {port} tcp 0.2 {outcome}\n"
    return text.replace(" ", "\t")


def test_a_large_site_has_one_row_a_device_and_a_guesser_one_incident(state, tmp_path):
    lines = []
    for second in range(2 * DEVICES):
        source = f"10.0.{second % DEVICES // 250}.{second % 250 + 1}"
        lines.append(line(second, source, 443, "300 900 SF ShADadFf 5 4"))
        if second % 5 == 0:  # the scan beside it has the watch score early and often
            lines.append(line(second, "172.16.9.7", 23, "20 60 SF ShAdDafF 5 4"))
        if second < 30:
            lines += (line(second, "172.16.9.6", 9 * second + n, "0 0 S0 S 1 0") for n in range(9))
    (log := tmp_path / "conn.log").write_text(HEADER + "".join(lines))
    list(watch(log, state=state))
    with Database(state) as database:
        assert database.value("SELECT count(*) FROM devices") == DEVICES + 2
        incidents = views.incident_views(database, 9)
    assert sorted(each.label for each in incidents) == ["brute-force", "scan"]
