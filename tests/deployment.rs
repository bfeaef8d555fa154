//! The files that deploy keepwarm agree with the program.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use crate::support::*;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn the_kubernetes_manifest_names_this_version() {
    let manifest = read("config/kubernetes/sidecar.yaml");
    let versions: Vec<_> = manifest.lines().filter_map(|line| Some(line.split_once("/keepwarm:")?.1)).collect();
    assert_eq!(versions, [env!("CARGO_PKG_VERSION")]);
}

#[test]
fn the_admin_port_of_the_image_takes_both_ip_versions() {
    let dockerfile = read("Dockerfile");
    let address = dockerfile.split("KEEPWARM_ADMIN=").nth(1).unwrap().split_whitespace().next().unwrap();
    let port = free_port();
    let admin = format!("--admin {}", address.replace("9380", &port.to_string()));
    let _sidecar = Sidecar::start(&Redis::start(), &admin);
    for host in ["127.0.0.1", "::1"] {
        TcpStream::connect((host, port)).unwrap_or_else(|error| panic!("{host}: {error}"));
    }
    assert_eq!(run(&mut keepwarm(&format!("health {admin}"))).0, 0);
}
