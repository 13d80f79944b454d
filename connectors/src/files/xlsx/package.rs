//! The zip archive that a workbook is, for the facts that the cell reader does not give or gives slowly.

use std::io::{self, BufRead, BufReader, Read};

use quick_xml::events::Event;
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use crate::files::range_reader::RangeReader;

const MOST_UNPACKED_BYTES: u128 = 2 << 30;
/// How an Office file starts that is no zip archive.
const COMPOUND_FILE: [u8; 4] = [0xd0, 0xcf, 0x11, 0xe0];

pub(super) type XlsxResult<T> = Result<T, Box<dyn std::error::Error>>;

/// An XML element's attributes, by their names without a prefix.
struct Element(Vec<(String, String)>);

impl Element {
    fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }
}

pub(super) struct Package {
    archive: ZipArchive<BufReader<RangeReader>>,
    /// The path of the part that lists the sheets.
    workbook: String,
}

impl Package {
    pub fn open(file: &RangeReader) -> XlsxResult<Package> {
        let mut start = [0; 4];
        if file.clone().read_exact(&mut start).is_ok() && start == COMPOUND_FILE {
            return Err("it has a password or is in the old .xls format; save it as .xlsx with no password".into());
        }
        let archive = ZipArchive::new(BufReader::new(file.clone()))
            .map_err(|error| format!("it is cut short, or is no workbook and needs another `format` ({error})"))?;
        if archive.decompressed_size().is_some_and(|size| size > MOST_UNPACKED_BYTES) {
            return Err("it unpacks to more than the limit of 2 GiB".into());
        }
        let mut package = Package { archive, workbook: "xl/workbook.xml".into() };
        let links = package.elements("_rels/.rels", "Relationship").unwrap_or_default();
        if let Some(link) = links.iter().find(|link| link.get("Type").ends_with("/officeDocument")) {
            package.workbook = resolve("", link.get("Target"));
        }
        Ok(package)
    }

    /// Whether its writer left the formulas for a spreadsheet program to compute.
    pub fn awaits_calculation(&mut self) -> XlsxResult<bool> {
        let settings = self.elements(&self.workbook.clone(), "calcPr")?;
        Ok(settings.iter().any(|settings| matches!(settings.get("fullCalcOnLoad"), "1" | "true")))
    }

    /// A sheet's merged ranges, such as `A2:A3`. They come after its cells, which are passed over without parsing.
    pub fn merged_ranges(&mut self, sheet: &str) -> XlsxResult<Vec<String>> {
        let path = self.path_of(sheet)?;
        let mut part = self.part(&path)?;
        let Some(start) = skip_to(&mut part, b"mergeCells")? else { return Ok(Vec::new()) };
        let ranges = elements(BufReader::new(start.as_slice().chain(part)), "mergeCell")?;
        Ok(ranges.iter().map(|range| range.get("ref").to_owned()).collect())
    }

    fn path_of(&mut self, sheet: &str) -> XlsxResult<String> {
        let workbook = self.workbook.clone();
        let (folder, name) = workbook.rsplit_once('/').unwrap_or(("", &workbook));
        let sheets = self.elements(&workbook, "sheet")?;
        let links = self.elements(&resolve(folder, &format!("_rels/{name}.rels")), "Relationship")?;
        let id = sheets.iter().find(|own| own.get("name") == sheet).map(|sheet| sheet.get("id"));
        let link = links.iter().find(|link| Some(link.get("Id")) == id);
        Ok(resolve(folder, link.ok_or_else(|| format!("its sheet `{sheet}` is missing"))?.get("Target")))
    }

    /// Writers differ in the case of parts' names, and some use backslashes.
    fn part(&mut self, path: &str) -> XlsxResult<impl Read> {
        let is_it = |name: &str| name.replace('\\', "/").trim_start_matches('/').eq_ignore_ascii_case(path);
        let at = self.archive.file_names().position(|name| name.is_ok_and(|name| is_it(&name)));
        let at = at.ok_or_else(|| format!("it is a zip archive but no whole workbook: it lacks {path}"))?;
        Ok(self.archive.by_index(at)?)
    }

    fn elements(&mut self, path: &str, name: &str) -> XlsxResult<Vec<Element>> {
        elements(BufReader::new(self.part(path)?), name)
    }
}

/// The path that a link in a part of `folder` leads to.
fn resolve(folder: &str, target: &str) -> String {
    let start = if target.starts_with('/') { "" } else { folder };
    let mut steps = Vec::new();
    for step in start.split('/').chain(target.split(['/', '\\'])) {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            name => steps.push(name),
        }
    }
    steps.join("/")
}

/// The elements of one name, in XML that may lack its start.
fn elements(xml: impl BufRead, name: &str) -> XlsxResult<Vec<Element>> {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().allow_unmatched_ends = true;
    reader.config_mut().check_end_names = false;
    let mut found = Vec::new();
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) | Event::Empty(tag) if tag.local_name().as_ref() == name => {
                let mut attributes = Vec::new();
                for attribute in tag.attributes() {
                    let attribute = attribute?;
                    let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
                    attributes.push((attribute.key.local_name().as_ref().to_owned(), value.into_owned()));
                }
                found.push(Element(attributes));
            }
            Event::Eof => return Ok(found),
            _ => {}
        }
    }
}

/// Reads on until `word` comes, and gives what was read from there.
fn skip_to(from: &mut impl Read, word: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut window = Vec::new();
    while from.by_ref().take(128 << 10).read_to_end(&mut window)? > 0 {
        if let Some(at) = memchr::memmem::find(&window, word) {
            return Ok(Some(window.split_off(at)));
        }
        window.drain(..window.len().saturating_sub(word.len()));
    }
    Ok(None)
}
