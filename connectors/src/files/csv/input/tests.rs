use super::*;
use crate::files::csv::split::Splitter;

/// Every record's fields as Weir finds them, or `None` for a quote that never closes. A misquoted one has none.
fn ours(text: &str, size: usize) -> Option<Vec<Vec<String>>> {
    let dialect = Dialect { delimiter: b',', quote: Some(b'"') };
    let layout = Arc::new(CsvLayout {
        dialect,
        names: vec![String::new()],
        by_name: Vec::new(),
        padding: 0,
        columns: Vec::new(),
        nulls: Vec::new(),
        notation: None,
    });
    let mut splitter = Splitter::new(Box::new(std::io::Cursor::new(text.to_owned())), dialect);
    let mut records = Vec::new();
    while let Some(cut) = splitter.next(size).unwrap() {
        let decoded =
            Box::new(CsvPiece { cut, layout: layout.clone(), origin: Origin::default(), offset: None }).decode();
        if decoded.fault.is_some() {
            return None;
        }
        let input: &CsvInput = (&*decoded.input as &dyn std::any::Any).downcast_ref()?;
        let fields = |&row: &CsvRow| {
            let fields = (0..row.fields as usize).map(|at| input.field(input.raw(row, at..at + 1)).into_owned());
            let fields: Vec<String> = fields.collect();
            if row.is_misquoted { Vec::new() } else { fields }
        };
        records.extend(input.rows.iter().map(fields));
    }
    Some(records)
}

fn id(file: &str, line: &str, delimiter: u8) -> RecordId {
    let dialect = Dialect { delimiter, quote: Some(b'"') };
    let names = vec![String::new(); 3];
    let layout = CsvLayout {
        dialect,
        names,
        by_name: Vec::new(),
        padding: 0,
        columns: Vec::new(),
        nulls: Vec::new(),
        notation: None,
    };
    let cut = Splitter::new(Box::new(std::io::Cursor::new(line.to_owned())), dialect).next(99).unwrap().unwrap();
    let origin = Origin { shown: file.into(), ..Origin::default() };
    Box::new(CsvPiece { cut, layout: Arc::new(layout), origin, offset: None }).decode().input.id(0)
}

#[test]
fn an_id_goes_by_the_file_and_the_values_and_not_by_their_spelling() {
    let plain = id("a", "1;x,y;\n", b';');
    assert_eq!(plain, id("a", "\"1\",\"x,y\",\"\"\r\n", b','));
    assert_eq!(plain, id("a", "1\tx,y\t", b'\t'));
    assert_ne!(plain, id("a", "1,x,y\n", b','));
    assert_ne!(plain, id("b", "1;x,y;\n", b';'));
}

#[test]
fn any_text_at_any_piece_size_reads_as_the_csv_crate_reads_it() {
    let mut random = fastrand::Rng::with_seed(7);
    let seconds = std::env::var("WEIR_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let started = std::time::Instant::now();
    for _ in (0u64..).take_while(|round| *round < 4000 || started.elapsed().as_secs() < seconds) {
        let parts = ["a", "bc", "é", ",", ",", "\"", "\"\"", "\n", "\r\n", "\r", ",\"", "\",", "long plain stretch"];
        let text = (0..random.usize(..90)).map(|_| parts[random.usize(..parts.len())]).collect::<String>() + "\nend\n";
        let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
        let theirs: Vec<Vec<String>> =
            reader.into_records().map(|record| record.unwrap().iter().map(String::from).collect()).collect();
        let closes = theirs.last().is_some_and(|last| last == &["end"]);
        let read = ours(&text, random.usize(1..200));
        // The crate takes text after a closing quote for more of the field.
        if !read.iter().flatten().any(Vec::is_empty) {
            assert_eq!(read, closes.then_some(theirs), "{text:?}");
        }
    }
}

#[test]
fn loose_quotes_read_the_same_at_any_piece_size() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..4000 {
        let parts = ["a", "é", " ", " ", ",", "\"", "\"\"", "\n", "\r\n", ", \"", "\",", "long plain stretch"];
        let text = (0..random.usize(..60)).map(|_| parts[random.usize(..parts.len())]).collect::<String>() + "\nend\n";
        assert_eq!(ours(&text, random.usize(1..40)), ours(&text, 10_000), "{text:?}");
    }
}

#[test]
fn a_quote_that_is_left_open_costs_only_its_own_row() {
    let read = |text| ours(text, 5).unwrap().iter().map(|row| row.join("|")).collect::<Vec<_>>();
    assert_eq!(read("1,\"6\\\"\"\n2,x\n3,\"y\"\n4, \"a,\nb\" \n"), ["", "2|x", "3|y", "4|a,\nb"]);
    assert_eq!(read("\"a\nsays \"hi\" there\",1\nb,2\n"), ["", "", "b|2"]);
}
