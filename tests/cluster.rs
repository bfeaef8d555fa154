//! A real cluster: every address leads through keepwarm, and keys are renewed where they live.

use crate::renewal::FOREVER;
use crate::support::*;

/// Sends commands, following redirects as a cluster client does. Returns the client that got an answer.
fn follow(mut port: u16, commands: &str) -> (Client, String) {
    let mut asking = "";
    loop {
        let mut client = Client::connect(port);
        let reply = client.all(&format!("{asking}{commands}")).pop().unwrap().to_string();
        if !reply.starts_with("-MOVED") && !reply.starts_with("-ASK") {
            return (client, reply);
        }
        asking = if reply.starts_with("-ASK") { "ASKING;" } else { "" };
        port = reply.rsplit(':').next().unwrap().parse().unwrap();
    }
}

/// A node's local port. It has one, under however many names it is announced.
#[track_caller]
pub fn route(sidecar: &Sidecar, node: &Redis) -> u16 {
    let routes = sidecar.json("/status")["routes"].clone();
    let is_node = |route: &&serde_json::Value| route["node"].as_str().unwrap().ends_with(&format!(":{}", node.port));
    let own: Vec<_> = routes.as_array().unwrap().iter().filter(is_node).collect();
    assert_eq!(own.len(), 1, "{routes}");
    own[0]["port"].as_u64().unwrap() as u16
}

/// Whether a reply holds a node's port as a number of its own.
pub fn names_port(reply: &str, port: u16) -> bool {
    reply.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| word == port.to_string())
}

#[test]
fn no_reply_names_a_real_node() {
    let endpoints = [
        "",
        "cluster-announce-hostname localhost; cluster-preferred-endpoint-type hostname",
        "cluster-preferred-endpoint-type unknown-endpoint",
    ];
    // Redis 6 has neither host names nor CLUSTER SHARDS.
    for settings in &endpoints[..if Redis::major() > 6 { 3 } else { 1 }] {
        let Cluster(nodes) = &Cluster::start(settings);
        let sidecar = Sidecar::start(&nodes[1], "--announce-host proxy.test --node-ports 11000-11900");
        let replicas = format!("CLUSTER REPLICAS {}", nodes[0].client().say("CLUSTER MYID"));
        let queries = [
            ("GET b", 0),
            ("MULTI; GET b; EXEC", 0),
            ("cluster slots", 2),
            ("CLUSTER NODES", 2),
            (&replicas, 3),
            ("CLUSTER SHARDS", 2),
        ];
        for (query, named) in &queries[..if Redis::major() > 6 { 6 } else { 5 }] {
            for hello in ["HELLO 2", "HELLO 3"] {
                let reply = sidecar.client().must(hello).say(query);
                let local = route(&sidecar, &nodes[*named]);
                assert!(reply.contains("proxy.test") && names_port(&reply, local), "{reply}");
                assert!((11000..=11900).contains(&local));
                assert!(!reply.contains("127.0.0.1") && !reply.contains("localhost"), "{reply}");
                assert!(!nodes.iter().any(|node| names_port(&reply.replace("offset ", "x"), node.port)), "{reply}");
            }
        }
        for node in nodes {
            assert_eq!(Client::connect(route(&sidecar, node)).say("CLUSTER MYID"), node.client().say("CLUSTER MYID"));
        }
        let replication = Client::connect(route(&sidecar, &nodes[3])).say("ROLE; INFO replication");
        assert_eq!(replication.matches(&route(&sidecar, &nodes[0]).to_string()).count(), 2, "{replication}");
    }
}

#[test]
fn a_forged_redirect_opens_nothing_and_a_lookalike_is_untouched() {
    let (Cluster(nodes), standalone) = (&Cluster::start(""), Redis::start());
    for upstream in [&nodes[0], &standalone] {
        let sidecar = Sidecar::start(upstream, "");
        let mut client = sidecar.client();
        for code in ["MOVED 1", "ASK 1", "REDIRECT"] {
            let forged = format!("{code} 127.0.0.1:{}", standalone.port);
            assert_eq!(client.call(["EVAL", "return {err=ARGV[1]}", "0", &forged]), Reply::Error(forged));
        }
        let lookalike = format!("-MOVED 1 127.0.0.1:{}\r\n", nodes[1].port);
        client.call(["SET", "b", &lookalike]);
        assert_eq!(client.say("GET b"), lookalike);
        assert_eq!(sidecar.count("routes"), 0);
    }
}

#[test]
fn keys_are_renewed_on_their_owner_through_resharding_and_failover() {
    let Cluster(nodes) = &Cluster::start("");
    let sidecar = Sidecar::start(&nodes[0], &format!("--hot * {FOREVER} --local-cache 1s"));
    let renewed = |port, prelude: &str, key: &str| {
        follow(sidecar.port, &format!("SET {key} v EX 60"));
        eventually(&format!("{key} is renewed"), || {
            follow(port, &format!("{prelude} GET {key}"));
            follow(sidecar.port, &format!("TTL {key}")).1.parse().unwrap_or(0) > 60
        });
    };
    (0..12).for_each(|n| renewed(sidecar.port, "", &format!("k{n}")));
    sidecar.client().must("CLUSTER NODES");
    renewed(route(&sidecar, &nodes[3]), "READONLY;", "{b}:on-the-replica");

    let [from, to] = [0, 1].map(|n| nodes[n].client().say("CLUSTER MYID"));
    let slot = nodes[0].client().int("CLUSTER KEYSLOT f");
    nodes[1].client().must(&format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    nodes[0].client().must(&format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    renewed(sidecar.port, "", "{f}:moving");
    for n in [1, 0, 2] {
        nodes[n].client().must(&format!("CLUSTER SETSLOT {slot} NODE {to}"));
    }
    renewed(sidecar.port, "", "{f}:moved");

    nodes[3].client().must("CLUSTER FAILOVER");
    eventually("the primary has stepped down", || nodes[0].client().say("ROLE").starts_with("[slave"));
    renewed(sidecar.port, "", "{b}:failed-over");
    assert!(nodes[3].calls("pexpiretime") + nodes[3].calls("watch") > 0);
}

#[test]
fn an_early_refresh_acts_on_the_owner_for_reads_that_a_replica_serves() {
    let Cluster(nodes) = &Cluster::start("");
    let sidecar = Sidecar::start(&nodes[0], "--hot * --max-keep 2s --refresh-ahead 1s");
    let mut writer = sidecar.client();
    writer.must("CLUSTER NODES");
    let mut reader = Client::connect(route(&sidecar, &nodes[3]));
    nodes[0].client().must("SET b old PX 2500; WAIT 1 0");
    assert_eq!(reader.must("READONLY").say("GET b"), "old");
    eventually("a miss is given", || reader.say("GET b") == "nil");
    assert_eq!(writer.say("EXISTS b; SET b new NX EX 60"), "1; OK");
}

#[test]
fn one_node_keeps_its_address_across_a_restart_even_behind_a_load_balancer() {
    let Cluster(mut nodes) = Cluster::start("");
    let ids: Vec<_> = nodes.iter().map(|node| node.client().say("CLUSTER MYID")).collect();
    let balancer = Tap::balancing(nodes.iter().map(|node| node.port).collect(), |_, _, _| ());
    let listen = free_port();
    for (flags, seed) in
        [(format!("--listen 127.0.0.1:{listen}"), listen), ("--node-ports 11901-11999".to_owned(), 11901)]
    {
        let mut sidecar = Sidecar::at(balancer.port, &flags);
        for _restart in 0..2 {
            let mut first = Client::connect(seed);
            assert!(names_port(&first.say("CLUSTER SLOTS"), seed));
            assert!(first.is_closed(), "a connection to another node could be taken for the announced one");
            // Several times each, since the balancer would answer differently.
            for (node, id) in nodes.iter().zip(&ids).cycle().take(8).filter(|(node, _)| node.port != nodes[3].port) {
                assert_eq!(&Client::connect(route(&sidecar, node)).say("CLUSTER MYID"), id);
            }
            drop(sidecar);
            sidecar = Sidecar::at(balancer.port, &flags);
        }
    }

    let sidecar = Sidecar::at(balancer.port, "");
    sidecar.client().must("CLUSTER SLOTS");
    let pinned = sidecar.client().say("CLUSTER MYID");
    nodes[ids.iter().position(|id| *id == pinned).unwrap()].process.kill();
    eventually("the listen port stands for a node that is alive", || {
        sidecar.client().try_all("CLUSTER SLOTS").is_ok_and(|reply| names_port(&reply[0].to_string(), sidecar.port))
    });
}

#[test]
fn a_tls_cluster_is_checked_node_by_node_and_offered_as_plain() {
    let authority = Authority::create();
    let settings = "cluster-enabled yes; tls-cluster yes; cluster-announce-ip 127.0.0.1";
    let (node, port) = authority.redis_with(false, settings);
    node.client().must("CLUSTER ADDSLOTS 0");
    let flags = format!("--upstream rediss://localhost:{port} --upstream-tls-ca-file {}", authority.file("ca.pem"));
    let (code, output) = run(&mut keepwarm(&format!("check {flags}")));
    assert!(code == 1 && output.contains(&format!("FAIL  node 127.0.0.1:{port}")), "{output}");
    assert!(output.contains("set upstream_tls.server_name"), "{output}");

    let flags = format!("{flags} --upstream-tls-server-name redis.test");
    assert_eq!(run(&mut keepwarm(&format!("check {flags}"))).0, 0);
    let sidecar = Sidecar::launch(keepwarm(&flags));
    let mut client = sidecar.client();
    // Redis 6 has no CLUSTER SHARDS.
    let map = client.say(if Redis::major() > 6 { "CLUSTER SHARDS" } else { "CLUSTER SLOTS" });
    assert!(names_port(&map, sidecar.port) && !map.contains("tls-port"), "{map}");
    assert_eq!(client.say("PING"), "PONG", "a connection that leads to the announced node stays open");
}

#[test]
fn an_unsubscribe_that_crosses_a_slot_move_does_not_end_the_watching() {
    let Cluster(nodes) = &Cluster::start("");
    let (slot, to) = (nodes[0].client().int("CLUSTER KEYSLOT b"), nodes[1].client().say("CLUSTER MYID"));
    let ports = [nodes[1].port, nodes[0].port];
    let tap = Tap::start(nodes[0].port, move |_, is_request, piece| {
        for port in ports.into_iter().filter(|_| is_request && piece.contains("SUNSUBSCRIBE")) {
            Client::connect(port).must(&format!("CLUSTER SETSLOT {slot} NODE {to}"));
        }
    });
    let sidecar = Sidecar::at(tap.port, "");
    let mut client = sidecar.client();
    // Redis 6 has no sharded channels, and answers with errors.
    client.must("HELLO 3").say("SSUBSCRIBE b");
    client.send("SUNSUBSCRIBE b; ECHO end");
    while client.read().to_string() != "end" {}
    assert!(!names_port(&client.say("GET b"), nodes[1].port));
    assert_eq!(sidecar.count("plain_pipes"), 0);
}

#[test]
fn the_local_cache_leaves_an_mget_across_slots_for_the_cluster_to_refuse() {
    let Cluster(nodes) = &Cluster::start("");
    let sidecar = Sidecar::start(&nodes[0], "--hot * --max-keep 0s --local-cache 1h");
    let mut client = sidecar.client();
    client.must("SET b 1; SET f 2");
    eventually("both are cached", || {
        let before = sidecar.count("local_hits");
        client.must("MGET b b").must("MGET f f");
        sidecar.count("local_hits") == before + 4
    });
    assert!(client.say("MGET b f").starts_with("-CROSSSLOT"));
}
