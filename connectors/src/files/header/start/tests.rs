use super::*;

/// Rows are parted by ` / `.
fn start(text: &str) -> TableStart {
    let rows: Vec<Vec<String>> = text.split(" / ").map(|row| row.split(',').map(String::from).collect()).collect();
    start_of(&rows)
}

#[test]
fn the_first_row_is_the_header() {
    for text in [
        "a,b",
        "n / 1 / 2",
        "name,city / Ann,Oslo / Bo,Rome",
        "a,b / 1,2,3 / 4,5,6 / 7,8",
        "a,b / 1,2, / 3,4,",
        "a,b, / 1,2,3 / 4,5,6",
        "a,,c / x,y,z / p,q,r",
        ",total / a,1 / b,2",
        "name, / Ann, / Bob,left / Cy,",
        "sku,qty, / A1,1, / A2,none,check / A3,3,",
        "day,flow / -,m3 / 2024-01-01,5 / 2024-01-02,6",
        "country,2020,2021 / NZ,1,2 / AU,3,4",
        "2020,2021 / 1,2 / 3,4",
        "place,1/22/20,1/23/20 / Oslo,0,1",
        "age,0,1,2 / men,5,9,3",
        "id,5,10 / 1,2,3",
        "area,2011-12,2012-13 / a,low, / b,high,",
        "# x,y / 1,2 / 3,4",
        "Name:,Age: / Ann,3",
        "name / Ann / Smith, Bo / Cy",
    ] {
        assert_eq!(start(text), TableStart::Header(0), "{text}");
    }
}

#[test]
fn titles_are_skipped() {
    for (text, titles) in [
        ("Sales / id,qty / a,2", 1),
        ("Sales / country,2020,2021 / NZ,1,2 / AU,3,4", 1),
        ("Staff list / name,city,role / Ann,Oslo,cook", 1),
        ("Visits,,,, / Name,Date,Host,, / Ana,Oct-14,Mill,, / ,,Quay,, / ,,Ford,,", 1),
        (",,Sales / a,b,c / 1,2,3", 1),
        ("Sales,,, / id,,b,c / 1,2,3,4 / 5,6,7,8", 1),
        ("Sample 22, by the lab, on Saturday / wave,share / 1.5,2 / 2.5,3", 1),
        ("Sales, May / wave,share / 1.5,2 / 2.5,3", 1),
        ("Account:,1 / From:,x / To:,y / Sum:,2 / Date,Payee,Amount / 2024-01-15,Shop,-1", 4),
        ("Site,Mill / Lat,51.2 / Lon,0.4 / Alt,9 / Unit,m / Day,Low,High / 2024-01-15,1,2", 5),
        ("# a / # b, c / # d / x,y / 1,2", 3),
    ] {
        assert_eq!(start(text), TableStart::Header(titles), "{text}");
    }
}

#[test]
fn a_first_row_like_the_others_is_a_record() {
    for text in [
        "399.19,74.3 / 400.21,75.1",
        "5.1,3.5,setosa / 4.9,3.0,setosa",
        "1,Ann,34 / 2,Bo,35",
        "Ann,34,Oslo / Bo,35,Rome",
        "2024-01-01,5 / 2024-01-02,6",
        "Ann,1990 / Bo,1985",
        "17 / 42",
        "1,Ann,? / 2,Bo,5",
    ] {
        assert_eq!(start(text), TableStart::Record, "{text}");
    }
}

#[test]
fn what_could_be_read_two_ways_is_ambiguous() {
    for text in [
        "tags / red / red,blue / green,blue / red,green / blue,pink",
        "name / Smith, Ann / Jones, Bo",
        "price / 1,5 / 2,5",
        "Name:,Age / Ann,unknown / Bob,30 / Cy,40",
        "Name,Scores,, / Ann,abs,abs,abs / Bob,4,5,6 / Cy,6,7,8",
        "Report,2024-01-01,x / name,qty,price / Ann,1,2 / Bo,3,4",
        "name, / Ann,left / Bo,right",
        "id,name / A1,Ann,Oslo,vip / A2,Bob,Rome,7 / A3,Cy,Bern,8",
        "a,b / r1,1,2 / r2,3,4",
        "Sales,, / 1,2,3 / 4,5,6",
        "id,name / 1,Ann / 2,Bo / day,low,high / 2024-01-15,1,2 / 2024-01-16,1,2",
        "Site,Mill / Lat,51.2 / Day,Flow / 2024-01-15,1 / 2024-01-16,2",
    ] {
        assert!(matches!(start(text), TableStart::Ambiguous(_, Ambiguity::HeaderOrTitle)), "{text}: {:?}", start(text));
    }
    for text in ["0,1,2 / 5,3,9", "size,10,20 / a,1,2", "word,0 / the,5", "1,Ann,unknown / 2,Bo,5 / 3,Cy,6"] {
        assert_eq!(start(text), TableStart::Ambiguous(0, Ambiguity::HeaderOrRecord), "{text}");
    }
}
