use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, io, thread};

use saltgate_core::revision::Digest;
use saltgate_fleet::Cache;

use super::*;

/// A way to `server` that counts the bytes of its replies, as each connection ends.
fn metered(server: SocketAddr) -> (SocketAddr, Arc<AtomicU64>) {
    let (listener, bytes) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    let (address, total) = (listener.local_addr().unwrap(), bytes.clone());
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (server, total) = (TcpStream::connect(server).unwrap(), total.clone());
            let (mut from_client, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                (io::copy(&mut from_client, &mut to_server), to_server.shutdown(Shutdown::Write))
            });
            thread::spawn(move || total.fetch_add(io::copy(&mut &server, &mut &client).unwrap_or(0), SeqCst));
        }
    });
    (address, bytes)
}

#[test]
fn twenty_fetches_at_once_make_one_download_from_s3() {
    let (shelf, minio, bytes) = (Shelf::new(), Minio::start(), weights(1.5));
    lay_out(&shelf, "model", &bytes);
    let mut mirror = saltgate(&["mirror", &shelf.text("model"), "--to", Minio::MIRROR, "--json"]);
    mirror.envs(Minio::environment(minio.address()));
    let (mirrored, (address, sent)) = (run(mirror).json(), metered(minio.address()));

    let fetch = || {
        let mut command = fetch(&shelf, &mirrored);
        command.envs(Minio::environment(address));
        run(command).json()
    };
    let results =
        thread::scope(|scope| [(); 20].map(|()| scope.spawn(fetch)).map(|fetching| fetching.join().unwrap()));
    let mut copied = results.each_ref().map(|result| result["copied_bytes"].as_u64().unwrap());
    copied.sort_unstable();
    let size = (bytes.len() + CONFIG.len()) as u64;
    assert_eq!((copied[18], copied[19]), (0, size));
    wait_until("the server's bytes are counted", || sent.load(SeqCst) >= size);
    assert!(sent.load(SeqCst) < size + 65_536);
    assert!(results.iter().all(|result| result["path"] == cached(&shelf, &mirrored).to_str().unwrap()));
    assert!(fs::read(cached(&shelf, &mirrored).join(WEIGHTS)).unwrap() == bytes);

    drop(minio);
    assert_eq!(fetch()["copied_bytes"], 0);
}

#[test]
fn a_fetch_that_is_killed_halfway_leaves_nothing_under_a_final_name_and_resumes() {
    let (shelf, bytes) = (Shelf::new(), weights(3.5));
    lay_out(&shelf, "model", &bytes);
    let mirrored = shelf.mirror("model");
    // Reading a pipe that nobody writes holds the fetch at its third part.
    let (third, aside) = (shelf.part(&mirrored, WEIGHTS, 2), shelf.path("aside"));
    fs::rename(&third, &aside).unwrap();
    nix::unistd::mkfifo(&third, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let fetching = Process::spawn(fetch(&shelf, &mirrored), &shelf.path("log"));
    let partial =
        shelf.path("cache/partial").join(mirrored["revision"]["digest"].as_str().unwrap()).join(WEIGHTS);
    wait_until("two parts are written", || {
        fs::metadata(&partial).is_ok_and(|file| file.len() == 2 * PART_BYTES)
    });
    drop(fetching);
    assert_eq!(fs::read_dir(shelf.path("cache/revisions")).unwrap().count(), 0);

    fs::rename(aside, third).unwrap();
    assert_eq!(run(fetch(&shelf, &mirrored)).json()["copied_bytes"], bytes.len() as u64 - 2 * PART_BYTES);
    assert!(fs::read(cached(&shelf, &mirrored).join(WEIGHTS)).unwrap() == bytes);
}

#[test]
fn a_file_that_is_damaged_in_the_cache_is_fetched_again_and_a_shared_one_is_not() {
    let (shelf, bytes) = (Shelf::new(), weights(0.1));
    lay_out(&shelf, "first", &bytes);
    lay_out(&shelf, "second", &bytes);
    shelf.write("second/chat_template.jinja", "edited");
    let [first, second] = ["first", "second"].map(|name| shelf.mirror(name));
    let copied = |mirrored| run(fetch(&shelf, mirrored)).json()["copied_bytes"].take();
    assert_eq!(
        [copied(&first), copied(&second), second["copied_bytes"].clone()],
        [bytes.len() + CONFIG.len(), 6, 6]
    );
    assert_eq!(fs::metadata(cached(&shelf, &first).join(WEIGHTS)).unwrap().nlink(), 2);

    flip_byte(&cached(&shelf, &first).join(WEIGHTS));
    for mirrored in [&first, &second] {
        assert_eq!(copied(mirrored), bytes.len());
        assert!(fs::read(cached(&shelf, mirrored).join(WEIGHTS)).unwrap() == bytes);
    }
}

#[test]
fn eviction_takes_what_was_fetched_longest_ago_and_never_what_is_in_use() {
    let shelf = Shelf::new();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| {
        lay_out(&shelf, name, name.repeat(1_000).as_bytes());
        shelf.mirror(name)
    });
    let cache = Cache::open(&shelf.path("cache"), 2_500).unwrap();
    let hold = |mirrored: &Value| {
        let digest: Digest = mirrored["revision"]["digest"].as_str().unwrap().parse().unwrap();
        cache.fetch(&digest, &shelf.text("mirror"), &mut drop)
    };
    let present = || [&a, &b, &c, &d].map(|mirrored| cached(&shelf, mirrored).exists());
    [&a, &b, &a].into_iter().for_each(|mirrored| drop(hold(mirrored).unwrap()));
    let _c = hold(&c).unwrap();
    assert_eq!(present(), [true, false, true, false]);
    drop(hold(&a).unwrap());
    let _d = hold(&d).unwrap();
    assert_eq!(present(), [false, false, true, true]);
    assert_has(&hold(&b).err().unwrap().to_string(), "limit is 2500 bytes");
    assert_eq!(present(), [false, false, true, true]);
}

#[test]
fn a_file_that_two_revisions_share_is_never_written_and_a_stray_one_is_removed() {
    let (shelf, bytes) = (Shelf::new(), weights(1.5));
    let [first, second] = ["first", "second"].map(|name| {
        lay_out(&shelf, name, &bytes);
        shelf.mirror(name)
    });
    run(fetch(&shelf, &first)).ok();
    let (shared, stray) =
        (cached(&shelf, &first).join(WEIGHTS), cached(&shelf, &first).join("more.safetensors"));
    fs::set_permissions(&shared, std::os::unix::fs::PermissionsExt::from_mode(0o664)).unwrap();
    fs::remove_file(shelf.part(&second, WEIGHTS, 1)).unwrap();
    run(fetch(&shelf, &second)).ok();
    assert!(fs::read(shared).unwrap() == bytes);

    fs::write(&stray, "").unwrap();
    run(fetch(&shelf, &first)).ok();
    assert!(!stray.exists());
}
