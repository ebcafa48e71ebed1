use std::time::Duration;

use saltgate_loadgen::{Arrivals, Plan, Trace};
use saltgate_sim::Pace;
use tempfile::NamedTempFile;

use crate::*;

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2030-01-31 23:59:59.5000000,1200,7
2030-02-01 00:00:00.0000000,40,2000
2030-02-01 00:00:02.2500000,64,1
";
/// Its milliseconds, prompt and output.
const ROWS: [(u128, u32, u32); 3] = [(0, 1200, 7), (500, 40, 2000), (2750, 64, 1)];

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<(u128, u32, u32)>, String> {
    let file = file(bytes);
    let rows = Trace::open(file.path(), 512).map_err(|error| format!("{error:#}"))?.rows().unwrap();
    Ok(rows
        .map(Result::unwrap)
        .map(|row| (row.at.as_millis(), row.prompt_tokens, row.output_tokens))
        .collect())
}

#[test]
fn each_format_reads_alike_however_it_was_saved() {
    let burst = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,A,1200,7,1207,API log\n5.5,A,40,2000,2040,API log\n7.75,\"B, large\",64,1,65,API log";
    let mooncake = r#"{"timestamp": 100, "input_length": 1200, "output_length": 7, "hash_ids": [0, 1, 2]}
{"timestamp": 600, "input_length": 40, "output_length": 2000, "hash_ids": [3]}
{"output_length": 1, "timestamp": 2850, "input_length": 64}
"#;
    let german =
        "Traffic of January\n\nTimestamp;Context Tokens;Generated Tokens;\n31.01.2030 23:59:59,5;1.200;7;
;;;\n01.02.2030 00:00:00;40;2000;\n01.02.2030 00:00:02,25;64;1;\n";
    let american = "timestamp,generatedtokens,contexttokens\n1/31/2030 11:59:59.5 PM,7,\"1,200\"
2/1/2030 12:00:02.25 AM,1,64\n2/1/2030 12:00:00 AM,\"2,000\",40\n";
    for text in [AZURE, burst, mooncake, german, american, &AZURE.replace(',', "\t")] {
        let windows = format!("\u{feff}{}\r\n# the end\r\n\r\n", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(read(bytes), Ok(ROWS.into()), "{text}");
        }
    }
}

#[test]
fn a_bad_row_is_named_by_its_line_and_an_ambiguous_file_is_refused() {
    let burst = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type";
    let object = r#"{"timestamp": 0, "input_length": 600, "output_length": 1"#;
    for (text, cause) in [
        (AZURE.replace(",40,", ",forty,"), r#"line 3: the prompt's length is "forty""#),
        (format!("A title\r\n\r\n{}", AZURE.replace(",1\n", ",-1")), "line 6: the reply's length"),
        (AZURE.replace(",2000", ""), r#"line 3: the reply's length is """#),
        (AZURE.replace("2030-01-31 23:59:59.5000000", "#REF!"), r##"line 2: the timestamp is "#REF!""##),
        (AZURE.replace("1200", "1,200"), "line 2 has 4 cells"),
        (AZURE.replace("2030-01-31 23:", ""), "lost its date"),
        (
            AZURE.replace("2030-01-31", "01/02/2030").replace("2030-02-01", "02/02/2030"),
            "month first or the day",
        ),
        (AZURE.replace(',', ";").replace("2000", "2.000"), "2 or 2000"),
        (
            format!("{burst}\n1,A,5,5,10,API\n2,A,5,5,10,\"API\n3,A,5,5,10,API\n"),
            "line 3 has a quote that is not closed",
        ),
        (format!("{burst}\n1,472,18,490,API\n"), "line 2 has 5 cells"),
        (AZURE.replace("ContextTokens", "Words"), "no heading"),
        (AZURE.lines().next().unwrap().to_owned(), "no request"),
        (format!("{object}}}\n\n{object}\n"), "line 3 is not one JSON object"),
        (format!("{object}, \"hash_ids\": [1, 2, 3]}}"), "line 1: 3 hash ids do not cover 600 tokens"),
        (format!("[{object}}}]"), "one JSON array"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_replay_keeps_lengths_shared_blocks_and_scaled_times_and_counts_what_it_leaves_out() {
    let rows = [
        (0, 1100, 5, "0, 1, 2"),
        (10, 9000, 5, ""),
        (20, 100, 0, ""),
        (6000, 1300, 6, "0, 1, 3"),
        (6000, 600, 7, "4, 1"),
    ];
    let line = |(ms, prompt, output, ids)| {
        format!(
            r#"{{"timestamp": {ms}, "input_length": {prompt}, "output_length": {output}, "hash_ids": [{ids}]}}"#
        )
    };
    let (sim, file) = (sim(Pace::Instant, &[]), file(rows.map(line).join("\n")));
    let mut plan = Plan { arrivals: Arrivals::Trace { speedup: 4.0 }, requests: None, ..plan(&sim) };
    plan.workload.trace = Some(Trace::open(file.path(), 512).unwrap());
    let mut source = saltgate_loadgen::Source::new(&plan).unwrap();
    let due: Vec<_> = std::iter::from_fn(|| source.next(Duration::ZERO)?.due).collect();
    assert_eq!(due, [0, 1500, 1500].map(Duration::from_millis));

    let report = run(&plan);
    assert_eq!(tally(&sim), [[600, 0, 7], [1100, 0, 5], [1300, 992, 6]]);
    assert_eq!((report.skipped.too_long, report.skipped.no_output), (1, 1));
    assert!(report.duration_s >= 1.5);
}
