# shellcheck shell=bash
# What needs more of the units' sandbox than forwarding does.

answers_over_http() {
    printf 'GET /v1/status HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n' "$(</var/lib/weir/read-token)" |
        says '200 OK' socat -t 5 - TCP:127.0.0.1:80,shut-none
}

tap_xdp_api_and_syslog_work() {
    echo 'actions=sec_dos(pps=1),normal' >/etc/weir/test.flows
    start_afresh "--flows /etc/weir/test.flows --port 1=xdp:p1 --port 2=p2 --port LOCAL=weir0 --api 80 --syslog --cpus auto" ""
    ip address add 10.1.0.3/24 dev weir0
    eventually pings
    eventually pings client 10.1.0.3
    holds '.kernel.active and .ports[0].kind == "xdp" and .cpus.workers[0].by == "affinity"' status
    answers_over_http
    eventually says '"sec_dos"' journalctl --unit weir
    # A port that is opened later needs the same rights.
    weir port add 3=tap:guest >/dev/null
    systemctl reload weir
}

a_bridge_with_the_machines_address_works() {
    weir stop >/dev/null
    ip link add br0 up type bridge
    ip address add 10.1.0.3/24 dev br0
    ip link set p1 master br0
    ip link set p2 master br0
    on client ip neighbour flush all
    cat >"$POLICY" <<END
version: 1
ports: { guests: { bridge: br0 } }
host: { management: { from: 10.1.0.1, service: icmp } }
rules: [{ service: tcp/7, action: allow }]
END
    start_afresh ""
    eventually echoes
    not pings
    systemctl stop weir
    pings client 10.1.0.3
    not pings server 10.1.0.3
    weir stop >/dev/null
    eventually pings
    ip link delete br0
}

# gateway INTERFACE NEAR FAR, where a site is the second byte of its addresses.
gateway() {
    cat <<END
version: 1
ports: { lan: { interface: $1 } }
wan:
  address: 10.$2.0.254/24
  links:
    line: { tunnel: { local: 198.18.0.$2, remote: 198.18.0.$3 }, subnet: 10.1.0.0/24, bfd: 300ms }
  proxy: { peers: { other: { address: 10.$3.0.254, net: 10.$3.0.0/24 } } }
rules:
  - { from: 10.$2.0.0/24, service: tcp/7, wan: proxy, action: allow }
  - { from: 10.$3.0.0/24, service: tcp/7, action: allow }
END
}

tunnels_and_the_proxy_work() {
    host far line 198.18.0.2/24
    ip address add 198.18.0.1/24 dev line
    ip link set p2 netns far up
    ip -n server address add 10.2.0.2/24 dev eth0
    ip -n server route add 10.1.0.1 via 10.2.0.254
    ip -n client route add 10.2.0.0/24 via 10.1.0.254
    gateway p2 2 1 >/test/far.yaml
    systemd-run --quiet --unit far --service-type notify --property NetworkNamespacePath=/run/netns/far \
        weir run /test/far.yaml --name far
    gateway p1 1 2 >"$POLICY"
    start_afresh ""
    eventually echoes client 10.2.0.2
    holds '.proxy.called > 0 and .proxy.fallen_back == 0 and .links[0].bfd.state == "up"' wan status
    weir stop --name far >/dev/null
    weir stop >/dev/null
    ip -n server route delete 10.1.0.1
    ip -n far link set p2 netns 1 up
    ip netns delete far
}

load_the_chain() {
    on client ping -q -c 50 -i 0.02 -w 2 10.1.0.2 >/dev/null || true
    test -e "$1"
}

hooks_are_confined_and_functions_are_pinned() {
    ip netns add function
    ip -n function link add br0 up type bridge
    for side in a b; do
        ip link add "fw-$side" up type veth peer name "$side" netns function
        ip -n function link set dev "$side" up master br0
        ip -n function link set dev "$side" type bridge_slave learning off
    done
    systemd-run --quiet --unit function sleep infinity
    install /dev/stdin /usr/local/bin/hook <<'END'
#!/bin/sh
touch /etc/weir/escaped
systemd-run --unit standby sleep infinity
sleep infinity &
weir reload && echo $! >/var/lib/weir/hooked
END
    cat >"$POLICY" <<END
version: 1
ports: { office: { interface: p1 }, servers: { interface: p2 } }
functions:
  fw:
    { kind: firewall, ports: [fw-a, fw-b], rate: 10pps, cgroup: system.slice/function.service,
      scale: { for: 1s, hook: [/usr/local/bin/hook] } }
chains: { guard: [fw] }
rules: [{ chain: guard, action: allow }]
END
    start_afresh ""
    eventually load_the_chain /var/lib/weir/hooked
    [[ ! -e /etc/weir/escaped ]]
    not has_state active standby
    eventually test -s /var/lib/weir/hooked
    mv /var/lib/weir/hooked /test/started

    install -D --mode 644 --target-directory /etc/systemd/system/weir.service.d /usr/share/doc/weir/packaging/systemd/*.conf
    systemctl daemon-reload
    start_afresh "--cpus auto"
    eventually load_the_chain /var/lib/weir/hooked
    has_state active standby
    eventually holds '.cpus.functions[0].by != null' status
    weir stop >/dev/null
    # They have outlasted the switch.
    eventually test -s /var/lib/weir/hooked
    kill "$(</test/started)" "$(</var/lib/weir/hooked)"
    rm --recursive /etc/systemd/system/weir.service.d
    systemctl daemon-reload
}

write_fabric() {
    cat >/etc/weir/fabric.yaml <<END
version: 1
fabric: { switches: { leaf: { dpid: 1 } } }
ports: { hosts: { interface: "p*" } }
rules: [{ service: $1, action: allow }]
END
}

the_controller_runs_without_root() {
    local before
    write_fabric tcp/7
    systemctl start weir-controller
    before=$(property MainPID weir-controller)
    (($(ps -o uid= "$before") == $(id --user weir-controller)))
    start_afresh "--controller tcp:127.0.0.1 --dpid 1 --port 1=p1 --port 2=p2" ""
    eventually holds .in_step status --name controller
    eventually echoes
    not pings
    write_fabric no-such-service
    not systemctl reload weir-controller 2>/dev/null
    write_fabric '[tcp/7, icmp]'
    systemctl reload weir-controller
    eventually pings
    install_package
    not grep 'weir: ' /test/dpkg.log
    [[ $(property MainPID weir-controller) != "$before" ]]
    eventually holds .in_step status --name controller
    eventually echoes
}

a_replay_and_the_demos_need_no_source() {
    install_package
    on client ping -q -w 5 10.1.0.2 >/dev/null &
    timeout 30 tcpdump -i p1 -c 1 -w - >/tmp/one.pcap 2>/dev/null
    says '"packets":1,' runuser -u nobody -- weir replay /tmp/one.pcap --policy /usr/share/doc/weir/examples/office.yaml --json
    runuser -u nobody -- weir demo | grep 'steps passed'
    for tour in "" chain wan fabric; do
        weir demo $tour >/test/demo.log || { cat /test/demo.log && false; }
        grep 'steps passed' /test/demo.log
    done
}
