use std::fs;

use super::hub::{COMMIT, Hub};
use super::*;

fn mirror(shelf: &Shelf, hub: &Hub, name: &str) -> Output {
    let mut command = saltgate(&["mirror", name, "--to", &shelf.text("mirror"), "--json"]);
    command.env("HF_ENDPOINT", &hub.url).env("NO_PROXY", "*").env_remove("HF_TOKEN");
    run(command)
}

#[test]
fn a_download_that_breaks_off_resumes_at_its_part_and_a_whole_one_is_not_repeated() {
    let (shelf, bytes, part) = (Shelf::new(), weights(3.5), PART_BYTES as usize);
    let hub = Hub::start(bytes.clone());
    hub.state.lock().unwrap().breaks_at = Some(2 * part + 100);
    assert_has(&mirror(&shelf, &hub, "acme/tiny").error(), "the same command resumes");
    assert!(!shelf.path("mirror/revisions").exists());

    let offsets = || std::mem::take(&mut hub.state.lock().unwrap().offsets);
    hub.state.lock().unwrap().breaks_at = None;
    offsets();
    let mirrored = mirror(&shelf, &hub, "acme/tiny").json();
    assert_eq!((offsets(), &mirrored["copied_bytes"]), (vec![2 * part], &(bytes.len() - 2 * part).into()));
    let manifest = &mirrored["manifest"];
    assert_eq!(
        [&manifest["source"], &manifest["commit"], &manifest["licence"]],
        ["acme/tiny", COMMIT, "llama3"]
    );
    assert_eq!(Vec::from_iter(manifest["files"].as_object().unwrap().keys()), ["config.json", WEIGHTS]);

    let again = mirror(&shelf, &hub, "acme/tiny").json();
    assert_eq!(
        (offsets(), &again["copied_bytes"], &again["revision"]),
        (vec![], &0.into(), &mirrored["revision"])
    );
    run(fetch(&shelf, &mirrored)).ok();
    assert!(fs::read(cached(&shelf, &mirrored).join(WEIGHTS)).unwrap() == bytes);
}

#[test]
fn a_file_that_is_not_what_the_hub_lists_is_refused_and_not_kept() {
    let (shelf, hub) = (Shelf::new(), Hub::start(weights(0.1)));
    assert_has(&mirror(&shelf, &hub, "acme/other").error(), "check the name");
    hub.state.lock().unwrap().weights[7] ^= 1;
    assert_has(&mirror(&shelf, &hub, "acme/tiny").error(), "model.safetensors does not have the digest");
    let sizes = fs::read_dir(shelf.path("mirror/files"))
        .unwrap()
        .map(|file| fs::read_dir(file.unwrap().path()).unwrap().count());
    assert_eq!((sizes.sum::<usize>(), shelf.path("mirror/revisions").exists()), (1, false));
    hub.state.lock().unwrap().config = CONFIG.replace("llama", "gemma");
    assert_has(&mirror(&shelf, &hub, "acme/tiny").error(), "config.json does not have the digest");
}

#[test]
fn a_flipped_byte_in_the_mirror_is_caught_and_mirroring_again_repairs_it() {
    let shelf = Shelf::new();
    lay_out(&shelf, "model", &weights(1.2));
    let mirrored = shelf.mirror("model");
    let manifest =
        shelf.path(&format!("mirror/revisions/{}.json", mirrored["revision"]["digest"].as_str().unwrap()));
    for damaged in [shelf.part(&mirrored, WEIGHTS, 1), manifest] {
        flip_byte(&damaged);
        assert_has(&run(fetch(&shelf, &mirrored)).error(), "does not have its digest in the mirror");
        assert!(!cached(&shelf, &mirrored).exists());
        shelf.mirror("model");
    }
    run(fetch(&shelf, &mirrored)).ok();
}

#[test]
fn what_is_no_model_or_no_mirror_is_named() {
    let shelf = Shelf::new();
    shelf.write("notes/todo.txt", "");
    lay_out(&shelf, "model", b"weights");
    for (source, to, complaint) in [
        (shelf.text("notes"), shelf.text("mirror"), "no config.json"),
        (shelf.text("absent"), shelf.text("mirror"), "neither a folder nor a hub name"),
        (shelf.text("model"), "gs://bucket".to_owned(), "s3://BUCKET/PREFIX, or a directory"),
    ] {
        assert_has(&run(saltgate(&["mirror", &source, "--to", &to])).error(), complaint);
    }
}
