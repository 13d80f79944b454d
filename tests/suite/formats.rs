//! Binary formats, compression and encodings.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, ListArray, RecordBatch, UInt64Array, types::Int32Type};
use calamine::{Data, Reader};
use parquet::data_type::{DataType, DoubleType, Int64Type, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use crate::support::Sandbox;
use crate::support::sandbox::Done;

const EVERY_TYPE: &str = "text,int,decimal,fixed,float,bool,date,timestamp,instant
\"é, \"\"x\"\"\",-7,0.000123,12.50,1.98,true,2024-02-29,2024-02-29T10:30:00.25,2024-02-29T23:59:59Z
,,,,,,,,
=1+1,9007199254740993,12345678901234567.891,-0.01,1e300,false,1850-01-01,1999-12-31T00:00:00,1970-01-01T00:00:00Z
";
const TYPES: &str = ", types: {text: text, int: int, decimal: decimal, fixed: 'decimal(9,2)', float: float, bool: bool, date: date, timestamp: timestamp, instant: timestamptz}";

fn copy(sandbox: &Sandbox, from: &str, to: &str) -> Done {
    sandbox.set_flow("", &format!("query: {{file: {from}}}, for_each: [write: {{file: {to}}}]"));
    sandbox.run()
}

#[test]
fn every_type_comes_back_from_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", EVERY_TYPE);
    for file in [
        "x.parquet",
        "x.xlsx",
        "x.jsonl.gz",
        "x.json",
        "x.tsv.zst",
        "x.parquet.gz",
        "x.csv, encoding: utf-16le",
        "y.csv, encoding: windows-1252",
    ] {
        copy(&sandbox, &format!("in.csv{TYPES}"), file).ends(0);
        copy(&sandbox, &format!("{file}{TYPES}"), "back.csv").ends(0);
        // A sheet has no record of nulls only: it is an empty row.
        assert_eq!(
            sandbox.read("back.csv"),
            if file == "x.xlsx" { EVERY_TYPE.replace(",,,,,,,,\n", "") } else { EVERY_TYPE.into() },
            "{file}"
        );
    }
    copy(&sandbox, "y.csv", "back.csv").ends(1).says("y.csv line 2").says("`encoding: windows-1252`");
    let sheet = calamine::open_workbook_auto(sandbox.path("x.xlsx")).unwrap().worksheet_range_at(0).unwrap().unwrap();
    assert_eq!((&sheet[(1, 3)], &sheet[(3, 0)]), (&Data::Float(12.5), &Data::String("=1+1".into())));
    assert!(matches!(sheet[(1, 6)], Data::DateTime(_)));
}

#[test]
fn parquet_from_elsewhere_keeps_its_values_and_an_error_row_is_whole() {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None]);
    let columns: [(_, ArrayRef); 3] = [
        ("big", Arc::new(UInt64Array::from(vec![u64::MAX, 0]))),
        ("single", Arc::new(Float32Array::from(vec![1.98, 0.1]))),
        ("list", Arc::new(lists)),
    ];
    let (batch, sandbox) = (RecordBatch::try_from_iter(columns).unwrap(), Sandbox::new());
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    sandbox.write("in.parquet", writer.into_inner().unwrap());
    copy(&sandbox, "in.parquet", "out.jsonl").ends(0);
    assert_eq!(
        sandbox.read("out.jsonl").lines().next(),
        Some(r#"{"big":18446744073709551615,"single":1.98,"list":[1,null]}"#)
    );
    sandbox.set_flow("", "query: {file: in.parquet}, for_each: [set: {x: 1 / big}]");
    sandbox.run().ends(1);
    assert_eq!(
        sandbox.weir("errors app.yaml --json").lines()[0]["fields"].to_string(),
        r#"{"big":0,"single":0.1,"list":null}"#
    );
}

/// A Parquet file of one value.
fn parquet_of<T: DataType>(column: &str, value: T::T) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ required {column}; }}")).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&[value], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn a_timestamp_of_96_bits_is_exact_in_any_year() {
    let sandbox = Sandbox::new();
    sandbox.write("in.parquet", parquet_of::<Int96Type>("int96 t", vec![1, 0, 5_373_484].into()));
    copy(&sandbox, "in.parquet", "out.csv").ends(0);
    assert_eq!(sandbox.read("out.csv"), "t\n9999-12-31T00:00:00.000000001\n");
}

#[test]
fn parquet_files_of_different_types_meet_in_the_declared_one() {
    let sandbox = Sandbox::new();
    sandbox.write("a.parquet", parquet_of::<Int64Type>("int64 v", 1));
    sandbox.write("b.parquet", parquet_of::<DoubleType>("double v", 2.5));
    copy(&sandbox, "'*.parquet'", "out.csv").ends(1);
    assert_eq!(sandbox.weir("errors app.yaml --json").lines()[0]["fields"].to_string(), r#"{"v":2.5}"#);
    copy(&sandbox, "'*.parquet', types: {v: decimal}", "out.csv").ends(0);
    assert_eq!(sandbox.read("out.csv"), "v\n1\n2.5\n");
}

#[test]
fn a_sheet_under_a_title_is_read_by_its_cells_own_types() {
    let (mut book, sandbox) = (Workbook::new(), Sandbox::new());
    book.add_worksheet().write(0, 0, "cover").unwrap();
    let sheet = book.add_worksheet().set_name("Data").unwrap();
    sheet
        .write(0, 0, "May's sales")
        .unwrap()
        .write_row(2, 1, ["code", "qty", "day"])
        .unwrap()
        .write(3, 1, "007")
        .unwrap()
        .write(3, 2, 2.5)
        .unwrap();
    sheet
        .write_with_format(3, 3, ExcelDateTime::from_ymd(2024, 5, 1).unwrap(), &Format::new().set_num_format("d/m/yy"))
        .unwrap();
    sheet.write(5, 1, 8).unwrap().write(5, 2, true).unwrap();
    book.save(sandbox.path("in.xlsx")).unwrap();
    copy(&sandbox, "in.xlsx, sheet: data", "out.jsonl").ends(0);
    assert_eq!(
        sandbox.read("out.jsonl"),
        "{\"code\":\"007\",\"qty\":2.5,\"day\":\"2024-05-01\"}\n{\"code\":8,\"qty\":true,\"day\":null}\n"
    );
    copy(&sandbox, "in.xlsx, sheet: Other", "out.jsonl").ends(1).says("its sheets are Sheet1, Data");
}

#[test]
fn more_rows_than_a_sheet_holds_is_a_fault() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", format!("n\n{}", "\"\"\n".repeat(1 << 20)));
    copy(&sandbox, "in.csv", "out.xlsx").ends(1).says("at most 1048576 rows");
}

#[test]
fn a_parquet_file_of_long_repeated_values_is_read_in_little_memory() {
    use arrow_array::{DictionaryArray, Int32Array, StringArray};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{EnabledStatistics, WriterProperties};

    let sandbox = Sandbox::new();
    let rows = 3000;
    let long =
        DictionaryArray::new(Int32Array::from(vec![0; rows]), Arc::new(StringArray::from(vec!["x".repeat(100_000)])));
    let numbers = Int32Array::from_iter_values(1..=rows as i32);
    let batch = RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef), ("t", Arc::new(long))]).unwrap();
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    let file = std::fs::File::create(sandbox.path("long.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    // The second reads the long column only to keep its error row.
    for block in ["filter: t != null", "{if: n == 7, then: [reject: n]}"] {
        sandbox.set_flow("", &format!("query: {{file: long.parquet}}, tolerance: {{errors: 1}}, for_each: [{block}]"));
        let done = sandbox.weir("run app.yaml --json --threads 2 --metrics-file run.prom").ends(0);
        assert_eq!(done.flow()["source_rows"], rows);
        let metrics = sandbox.read("run.prom");
        let peak = metrics.lines().find_map(|line| line.strip_prefix("process_peak_resident_memory_bytes "));
        assert!(peak.unwrap().parse::<f64>().unwrap() < 200e6, "{block}: {peak:?}");
    }
    let kept = &sandbox.weir("errors app.yaml --json").lines()[0]["fields"];
    assert_eq!((kept["n"].as_i64(), kept["t"].as_str().map(str::len)), (Some(7), Some(100_000)));
}
