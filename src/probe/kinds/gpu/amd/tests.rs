use super::*;
use crate::probe::kinds::gpu::vendor::FabricPolicy;
use crate::report::{Cure, State};
use crate::sys::sysfs::Tree;

fn node(tree: &Tree, number: u32, simds: u32, location: u32, minor: u32) {
    let properties =
        format!("simd_count {simds}\nlocation_id {location}\ndomain 1\ndrm_render_minor {minor}");
    tree.write(&format!("sys/class/kfd/kfd/topology/nodes/{number}/properties"), &properties);
    tree.write(&format!("dev/dri/renderD{minor}"), "");
    tree.write("dev/kfd", "");
}

fn gpus(tree: &Tree) -> Result<Vec<Gpu>, NoDriver> {
    VENDOR.survey(tree.path(), FabricPolicy::Auto, &Default::default()).gpus
}

#[test]
fn partitions_count_and_cpus_spares_and_unfinished_nodes_do_not() {
    let tree = Tree::new();
    assert!(matches!(gpus(&tree), Err(NoDriver::NotInstalled)));
    node(&tree, 0, 0, 0, 0);
    tree.write("dev/dri/renderD130", "");
    assert_eq!(gpus(&tree).unwrap().len(), 0);
    node(&tree, 1, 152, 0xc508, 128);
    node(&tree, 2, 152, 0xc509, 129);
    node(&tree, 10, 152, 0x0500, 200);
    node(&tree, 11, 152, 0x0600, 0);
    let found =
        gpus(&tree).unwrap().into_iter().map(|gpu| gpu.remark(gpu.device_file.as_ref().unwrap()));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            "GPU 0 (0001:c5:01.0): /dev/dri/renderD128",
            "GPU 0 (0001:c5:01.0): /dev/dri/renderD129",
            "GPU 1 (0001:05:00.0): /dev/dri/renderD200"
        ]
    );
}

#[test]
fn a_tree_that_is_being_rebuilt_is_waited_for() {
    let tree = Tree::new();
    node(&tree, 1, 152, 0x0500, 128);
    tree.write("sys/class/kfd/kfd/topology/nodes/2/gpu_id", "1");
    assert!(matches!(gpus(&tree), Err(NoDriver::Fault(fault)) if fault.state() == State::Waiting));
}

/// Whether a card counts as being reset, given the file that fails and its power states in turn.
fn is_reset(refused: &str, code: i32, states: &[&str]) -> bool {
    let states = std::cell::RefCell::new(states.iter());
    is_being_reset(|file| match file {
        "power/runtime_status" => Ok(format!("{}\n", states.borrow_mut().next().unwrap())),
        _ if file == refused => Err(io::Error::from_raw_os_error(code)),
        _ => Ok(String::new()),
    })
}

const LEVEL: &str = "power_dpm_force_performance_level";

#[test]
fn a_reset_shows_in_the_id_or_in_the_performance_level() {
    for file in ["unique_id", LEVEL] {
        let codes = [libc::EPERM, libc::EBUSY, libc::ENOENT, libc::EACCES];
        assert_eq!(
            codes.map(|code| is_reset(file, code, &["active"; 2])),
            [true, true, false, false]
        );
    }
    assert!(is_reset(LEVEL, libc::EBUSY, &["unsupported"; 2]));
}

#[test]
fn a_card_that_sleeps_is_not_being_reset() {
    assert!(!is_reset(LEVEL, libc::EBUSY, &["suspended"]));
    assert!(!is_reset(LEVEL, libc::EBUSY, &["resuming"]));
    assert!(!is_reset(LEVEL, libc::EPERM, &["active", "suspending"]));
}

#[test]
fn only_a_page_that_cannot_be_retired_fails() {
    let pages = "0x0000000F : 0x00001000 : R\n0x00000010 : 0x00001000 : P\n";
    assert_eq!(bad_pages(pages), None);
    let fault = bad_pages(&format!("{pages}0x00000011 : 0x00001000 : F\n")).unwrap();
    assert_eq!((fault.state(), fault.cure), (State::Failed, Some(Cure::Repair)));
}
