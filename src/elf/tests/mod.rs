mod against_loader;
mod parsers;
