// Downloads and the clipboard.
const FORMULA = new RegExp(`^(${data.formulaPrefix}|')`);

// As in `bnscale export`, an apostrophe keeps a spreadsheet from evaluating a name.
function formatCell(value, needsQuotes) {
  if (typeof value === "number") return String(Number(value.toPrecision(7)));
  if (typeof value !== "string") return String(value ?? "");
  const text = FORMULA.test(value) ? `'${value}` : value;
  return needsQuotes || /["\t\r\n,;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// `fields` maps each heading to a function of a row.
function formatDelimited(rows, fields, separator) {
  const getters = Object.values(fields);
  const lines = rows.map((row) => getters.map((get) => formatCell(get(row), separator === ",")).join(separator));
  return `${[Object.keys(fields).join(separator), ...lines].join("\n")}\n`;
}

function downloadFile(fileName, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Without a byte-order mark, Excel does not read the file as UTF-8.
const downloadCsv = (fileName, rows, fields) =>
  downloadFile(fileName, `\ufeff${formatDelimited(rows, fields, ",")}`, "text/csv");

// Unlike navigator.clipboard, the copy command also works on a page that is served over plain HTTP.
function copyText(text, statusElement, message) {
  function setClipboard(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", setClipboard);
  statusElement.textContent = document.execCommand("copy") ? message : "The browser refused to copy. Use the download.";
  document.removeEventListener("copy", setClipboard);
}
