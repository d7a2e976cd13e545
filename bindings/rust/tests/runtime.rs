//! The crate against the real library, on model.rly.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, io, thread};

use relayvm::{
    DType, Error, Executable, NDArray, Options, Port, Result, Size, TensorType, View, ViewMut,
    VirtualMachine,
};

const X: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

fn model_path() -> String {
    env::var("RELAYVM_TEST_MODEL").expect("RELAYVM_TEST_MODEL names model.rly, compiled")
}

fn load(path: &str) -> Result<Executable> {
    // SAFETY: the only file that loads is the test's own.
    unsafe { Executable::load(path) }
}

fn machine_with(options: Options) -> VirtualMachine {
    VirtualMachine::new(&load(&model_path()).unwrap(), options).unwrap()
}

fn machine() -> VirtualMachine {
    machine_with(Options::default())
}

fn scale(machine: &VirtualMachine, x: &[f32], factor: f32) -> Result<Vec<NDArray>> {
    machine.run(&[View::new(x, &[x.len() / 2, 2])?, View::scalar(&factor)])
}

#[track_caller]
fn assert_input_error<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    match result {
        Err(Error::Input(text)) if text.contains(part) => {}
        other => panic!("expected an input error with {part:?}, got {other:?}"),
    }
}

#[test]
fn signatures() -> Result<()> {
    let executable = load(&model_path())?;
    let names: Vec<_> = executable.signatures().iter().map(|s| &s.name).collect();
    assert_eq!(names[..5], ["main", "pick", "twice", "both", "count"]);
    assert_eq!(names[5..], ["wrap", "initial_state", "recall"]);
    let port = |name: &str, dtype, shape| Port {
        name: name.into(),
        tensor: Some(TensorType { dtype, shape }),
    };
    let rows = vec![Size::Named("n".into()), Size::Fixed(2)];
    let (main, pick) = (executable.signature("main")?, executable.signature("pick")?);
    assert_eq!(main.outputs[1], port("output_1", DType::of::<bool>(), rows));
    assert_eq!(main.inputs[1], port("factor", DType::of::<f32>(), vec![]));
    assert_eq!(
        pick.inputs[0],
        port("x", DType::of::<i64>(), vec![Size::Any])
    );
    assert_eq!(executable.signature("wrap")?.outputs[0].tensor, None);
    Ok(())
}

#[test]
fn results_are_typed_and_outlive_the_machine() -> Result<()> {
    let outputs = scale(&machine(), &X, 10.0)?;
    relayvm::trim();
    assert_eq!(outputs[0].shape(), [2, 2]);
    assert_eq!(outputs[0].as_slice::<f32>()?, [10.0, 20.0, 30.0, 40.0]);
    assert_eq!(outputs[1].as_slice::<bool>()?, [false, false, true, true]);
    let error = outputs[0].as_slice::<i32>().unwrap_err();
    assert!(matches!(error, Error::DType { .. }));
    assert_eq!(error.to_string(), "the array has dtype float32, not int32");

    let again = machine().run(&[outputs[0].view(), View::scalar(&0.5f32)])?;
    assert_eq!(again[0].as_slice::<f32>()?, [5.0, 10.0, 15.0, 20.0]);
    Ok(())
}

#[test]
fn empty_tensors_and_scalars() -> Result<()> {
    let machine = machine();
    let empty = &scale(&machine, &[], 1.0)?[0];
    assert!(empty.is_empty() && empty.as_slice::<f32>()?.is_empty());
    let inputs = [View::new(&[7i64, 8], &[2])?, View::scalar(&1i32)];
    let picked = &machine.function("pick")?.call(&inputs)?[0];
    assert!(picked.shape().is_empty());
    assert_eq!(picked.as_slice::<i64>()?, [8]);
    Ok(())
}

#[test]
fn equal_results_do_not_share_memory() -> Result<()> {
    let input = View::new(&[1.0f64], &[1])?;
    let mut outputs = machine().function("both")?.call(&[input])?;
    outputs[0].as_mut_slice::<f64>()?[0] = 5.0;
    assert_eq!(outputs[0].as_slice::<f64>()?, [5.0]);
    assert_eq!(outputs[1].as_slice::<f64>()?, [-1.0]);
    Ok(())
}

#[test]
fn half_precision_travels_as_bytes_at_any_address() -> Result<()> {
    let (one, two) = ([0x00, 0x3C], [0x00, 0x40]);
    let bytes = [one[0], one[1], 0, one[0], one[1]];
    for start in [0, 3] {
        let input = View::from_bytes(&bytes[start..start + 2], DType::FLOAT16, &[1])?;
        let outputs = machine().function("twice")?.call(&[input])?;
        assert_eq!(outputs[1].dtype(), DType::FLOAT16);
        assert_eq!([outputs[0].as_bytes(), outputs[1].as_bytes()], [one, two]);
    }
    Ok(())
}

#[test]
fn results_go_into_the_callers_slices() -> Result<()> {
    let machine = machine();
    let main = machine.function("main")?;
    let inputs = [View::new(&X, &[2, 2])?, View::scalar(&2.0f32)];
    let (mut scaled, mut large) = ([0f32; 4], [false; 4]);
    let mut misfits = [
        ViewMut::new(&mut scaled, &[2, 2])?,
        ViewMut::new(&mut large, &[4, 1])?,
    ];
    assert_input_error(main.call_into(&inputs, &mut misfits), "has shape (4, 1)");
    assert_eq!(scaled, [0.0; 4]);
    let mut buffers = [
        ViewMut::new(&mut scaled, &[2, 2])?,
        ViewMut::new(&mut large, &[2, 2])?,
    ];
    main.call_into(&inputs, &mut buffers)?;
    assert_eq!(scaled, [2.0, 4.0, 6.0, 8.0]);
    assert_eq!(large, [false, false, true, true]);
    Ok(())
}

#[test]
fn one_machine_serves_many_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Executable, VirtualMachine, NDArray, Error, View)>();
    let machine = &machine();
    thread::scope(|scope| {
        for factor in [1.0, 2.0, 3.0, 4.0] {
            scope.spawn(move || {
                for rows in (0..50_000).step_by(5_000) {
                    let x: Vec<_> = (0..2 * rows).map(|i| i as f32).collect();
                    let expected: Vec<_> = x.iter().map(|v| v * factor).collect();
                    let outputs = scale(machine, &x, factor).unwrap();
                    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected);
                }
            });
        }
    });
}

#[test]
fn loading_fails_by_cause() {
    let absent = load("absent.rvm");
    assert!(matches!(absent, Err(Error::System(e)) if e.kind() == io::ErrorKind::NotFound));
    assert_input_error(load("a\0b"), "null character");
    let image = fs::read(model_path()).unwrap();
    // SAFETY: the test's own file.
    let from_bytes = |bytes| unsafe { Executable::from_bytes(bytes) };
    assert!(from_bytes(&image).is_ok());
    assert!(matches!(from_bytes(&image[..99]), Err(Error::Format(t)) if t.contains("truncated")));
    assert!(matches!(from_bytes(&[]), Err(Error::Format(t)) if t.contains("empty")));
}

#[test]
fn misfits_are_named() -> Result<()> {
    let machine = machine();
    assert_input_error(View::new(&X, &[3]), "takes 12 bytes, but the slice has 16");
    assert_input_error(View::new(&X, &[usize::MAX, 2]), "too large");
    assert_input_error(View::new(&X[..0], &[0, usize::MAX]), "too large");
    assert_input_error(View::from_bytes(&[2], DType::of::<bool>(), &[]), "0 or 1");
    assert_input_error(machine.function("other"), "no function \"other\"");
    assert_input_error(machine.run(&[]), "main has 2 inputs");
    let wide = [View::new(&X, &[2, 2])?, View::scalar(&1.0f64)];
    assert_input_error(machine.run(&wide), "\"factor\" must have dtype float32");
    let wrap = machine.function("wrap")?;
    assert_input_error(wrap.call(&[View::scalar(&1i32)]), "not a tensor");
    let options = Options {
        threads: Some(0),
        ..Options::default()
    };
    assert_input_error(VirtualMachine::new(&load(&model_path())?, options), "zero");
    Ok(())
}

#[test]
fn graphs_change_nothing_without_a_gpu() -> Result<()> {
    let mut machine = machine_with(Options::default());
    machine.use_cuda_graphs()?;
    assert_eq!(scale(&machine, &X, 1.0)?[0].as_slice::<f32>()?, X);
    Ok(())
}

#[test]
fn a_machine_works_after_a_fault_and_after_its_limits() -> Result<()> {
    let machine = machine_with(Options {
        threads: Some(1),
        memory_limit: Some(10_000),
        timeout: Some(Duration::from_millis(20)),
    });
    let past_the_end = [View::new(&[7i64], &[1])?, View::scalar(&1i32)];
    let endless = [View::scalar(&1i64)];
    for (result, cause) in [
        (machine.function("pick")?.call(&past_the_end), "index 1"),
        (machine.function("count")?.call(&endless), "timeout"),
        (scale(&machine, &[0.0; 10_000], 1.0), "memory_limit"),
    ] {
        assert!(matches!(result, Err(Error::Execution(text)) if text.contains(cause)));
    }
    assert_eq!(scale(&machine, &X, 1.0)?[0].as_slice::<f32>()?, X);
    Ok(())
}

#[test]
fn only_a_mapped_file_stays_in_use() -> Result<()> {
    let path = format!("{}.copy", model_path());
    let is_mapped = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(&path)
    };
    fs::copy(model_path(), &path).unwrap();
    let copied = load(&path)?;
    assert!(!is_mapped());
    // SAFETY: the file is the test's own, and is written only after this is dropped.
    let mapped = unsafe { Executable::load_mapped(&path) }?;
    assert!(is_mapped() && mapped.signatures() == copied.signatures());
    drop(mapped);

    fs::write(&path, b"").unwrap();
    let outputs = scale(&VirtualMachine::new(&copied, Options::default())?, &X, 2.0)?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
    Ok(())
}

#[test]
fn a_state_lasts_until_a_call_fails() -> Result<()> {
    let machine = machine();
    let mut state = machine.new_state(&[View::new(&[5i64], &[1])?])?;
    let mut recall = |new: i64, index: i32| -> Result<i64> {
        let outputs = state.call("recall", &[View::new(&[new], &[1])?, View::scalar(&index)])?;
        Ok(outputs[0].as_slice::<i64>()?[0])
    };
    assert_eq!([recall(6, 0)?, recall(7, 1)?, recall(8, 3)?], [5, 6, 8]);
    assert!(matches!(recall(9, 99), Err(Error::Execution(_))));
    assert_input_error(recall(9, 0), "the state was lost");
    assert_input_error(state.run(&[]), "beside a state");
    Ok(())
}

#[test]
fn another_thread_cancels_a_call() -> Result<()> {
    let (machine, flag) = (machine(), AtomicBool::new(false));
    let endless = machine.function("count")?;
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(20));
            flag.store(true, Ordering::Relaxed);
        });
        relayvm::cancellable(&flag, || endless.call(&[View::scalar(&1i64)]))
    });
    assert!(matches!(result, Err(Error::Execution(text)) if text.contains("cancelled")));
    assert_eq!(scale(&machine, &X, 1.0)?[0].as_slice::<f32>()?, X);
    Ok(())
}

#[test]
fn either_of_two_nested_scopes_cancels_a_call() {
    let machine = machine();
    for flags in [[true, false], [false, true], [false, false]] {
        let [outer, inner] = flags.map(AtomicBool::new);
        let call = || relayvm::cancellable(&inner, || scale(&machine, &X, 1.0));
        let result = relayvm::cancellable(&outer, call);
        assert_eq!(result.is_err(), flags.contains(&true));
    }
}
