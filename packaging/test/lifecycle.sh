# shellcheck shell=bash
# From installing the package to purging it.

installing_starts_nothing() {
    install_package
    for unit in weir weir-controller; do
        has_state inactive $unit
        [[ $(property UnitFileState $unit) == disabled ]]
        [[ -z $(systemd-analyze verify $unit.service 2>&1) ]]
        systemd-analyze security $unit.service | tail -n 1
    done
    not is_taken
}

man_pages_and_completions_load() {
    says --state-dir man weir run
    says --on-failure fish --command 'complete --do-complete "weir run --on-f"'
    # shellcheck disable=SC2016
    says _weir zsh -c 'autoload compinit; compinit -D; echo $_comps[weir]'
    zsh -n /usr/share/zsh/vendor-completions/_weir
}

a_start_fails_without_a_policy() {
    not systemctl start weir 2>/dev/null
    eventually says "$POLICY" journalctl --unit weir
    systemctl stop weir
    not is_taken
}

a_start_returns_once_it_forwards() {
    write_policy
    systemctl start weir
    holds '(.ports | length) == 2 and .guarantees.survives_crash and .guarantees.survives_restart' status
    is_taken
    eventually echoes
    not pings
    eventually test -s /var/log/weir/eve.json
}

a_reload_reports_its_outcome() {
    write_policy icmp
    systemctl reload weir
    pings
    write_policy no-such-service
    not systemctl reload weir 2>/dev/null
    eventually says "$POLICY:6" journalctl --unit weir
    has_state active
    pings
}

an_upgrade_spares_a_switch_whose_file_is_bad() {
    local before
    before=$(property MainPID)
    install_package
    grep -q 'last reload was refused' /test/dpkg.log
    write_policy
    weir reload --confirm 10m >/dev/null
    install_package
    grep -q 'waits for .weir confirm' /test/dpkg.log
    weir confirm >/dev/null
    write_policy no-such-service
    install_package
    grep -q "weir check $POLICY. fails" /test/dpkg.log
    [[ $(property MainPID) == "$before" ]]
    write_policy
}

# has_connections KERNEL ENGINE
has_connections() {
    holds "[.connections[] | select(.dest_port == 7 and .state == \"established\") | .offloaded] | sort
        == [(range($2) | false), (range($1) | true)]" connections
}

an_upgrade_keeps_every_connection() {
    local before
    before=$(property MainPID)
    ip -n client address add 10.1.0.11/24 dev eth0
    talk kernel-busy 10.1.0.1 busy
    talk kernel-idle 10.1.0.1 idle
    talk engine-busy 10.1.0.11 busy
    talk engine-idle 10.1.0.11 idle
    eventually has_connections 2 2
    install_package
    [[ $(property MainPID) != "$before" && $(readlink "/proc/$(property MainPID)/exe") == /usr/bin/weir ]]
    finish_talks
    not pings
}

has_restarted() {
    [[ $(property NRestarts) == 1 ]] && has_state active
}

a_crash_keeps_the_kernels_connections() {
    talk kernel-busy 10.1.0.1 busy
    talk kernel-idle 10.1.0.1 idle
    eventually has_connections 2 0
    kill -9 "$(property MainPID)"
    not pings
    eventually has_restarted
    finish_talks
    echoes
}

systemctl_stop_closes_and_weir_stop_gives_back() {
    talk kernel-busy 10.1.0.1 busy
    eventually has_connections 1 0
    systemctl stop weir
    has_state inactive
    is_taken
    not echoes
    eventually has_echoed kernel-busy $(($(stat --format %s /test/kernel-busy.back) + (256 << 10)))
    systemctl start weir
    finish_talks
    weir stop >/dev/null
    eventually has_state inactive
    not is_taken
    install_package
    has_state inactive
}

an_unconfirmed_start_is_not_repeated() {
    start_afresh "--confirm 1s"
    eventually has_state failed
    not is_taken
}

both_can_be_enabled() {
    write_policy
    start_afresh ""
    systemctl --quiet enable weir weir-controller
}

both_start_at_boot() {
    has_state active
    has_state active weir-controller
    eventually echoes
    not pings
}

removal_gives_the_interfaces_back() {
    is_taken
    dpkg --remove weir >/dev/null
    not is_taken
    not pgrep --exact weir
    [[ -e /etc/default/weir && -e /var/lib/weir-controller/store.redb ]]
    install_package
    has_state inactive
    [[ $(property UnitFileState) == disabled ]]
}

purging_leaves_only_the_policies() {
    dpkg --purge weir >/dev/null 2>&1
    find /etc /usr /var/lib /var/log -name '*weir*' | sort | diff - <(printf '%s\n' /etc/weir "$POLICY")
}
