//! The lines that launchers note. Each is a file of its own, whose time says when it was last used.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::config::Config;
use super::{NOTES, Store, StoreLock, atomic, format};
use crate::digest::{Key, Sha256};
use crate::domain::note::Note;
use crate::environment::Inherited;
use crate::folder::{delete, delete_where, names};
use crate::learning;
use crate::llama::Line;
use crate::process::running::Running;
use crate::process::{self, Account};

const MOST_NOTES: usize = 256;
const MOST_OF_ONE_MODEL: usize = 24;
/// Starts the name of a service's note. These are counted apart, so that no number of shell runs crowds one out.
const OF_SERVICE: &str = "unit-";
const LARGEST: u64 = 256 << 10;
/// The variable in which a server carries a note that its launcher could not put in the store.
const CARRIED: &str = "GFXUP_NOTE";
/// A much longer variable would keep the server from starting.
const LARGEST_CARRIED: usize = 32 << 10;

impl Store {
    pub fn is_learning(&self) -> bool {
        let user = Inherited::from_process();
        let is_ci = user.get("CI").is_some_and(|value| !["", "0", "false"].contains(&value.to_lowercase().as_str()));
        !is_ci && !user.is_on("GFXUP_NO_LEARNING") && Config::setting(&self.home, "learn").ok().flatten() != Some(false)
    }

    /// It takes no lock, and says nothing if it fails. Who may not write to the store notes in their own cache.
    /// A sandbox may forbid or hide that too, so the server is also to carry the variable that this then returns.
    pub fn note(&self, note: &Note) -> Option<(&'static str, String)> {
        write(&self.profile_dir().join(NOTES), note, SystemTime::now()).err()?;
        let cache = process::xdg_folder("XDG_CACHE_HOME", ".cache");
        let _ = cache.map(|cache| write(&self.notes_in(&cache), note, SystemTime::now()));
        let text = format::render(note).ok().filter(|text| text.len() <= LARGEST_CARRIED)?;
        Some((CARRIED, self.notes_key() + &text))
    }

    /// Copies in the notes that those of `processes` carry which are the store's servers.
    /// Each is to be run as its server's user, in `groups` as well.
    pub fn import_carried(&self, _: &StoreLock, processes: &[Running], groups: &[String]) {
        let carried = |server: &Running| {
            let value = server.variables().remove(CARRIED)?;
            let (profile, text) = self
                .profiles()
                .find_map(|profile| value.strip_prefix(&profile.notes_key()).map(|text| (profile, text)))?;
            let Note { line, unit, is_units_command, .. } = format::parse(text.as_bytes())?;
            let account = Account::of(server.uid()?).in_groups(groups.iter().map(String::as_str));
            let line = line.checked(Some(account).filter(Account::is_to_be_taken));
            // A file that only the sandbox has would look like one whose disk is away, and stop every update.
            Some((profile, Note { is_units_command, ..learning::note_of(line.clone(), &line.settings(), unit)? }))
        };
        let servers = processes.iter().filter(|process| self.build_of(&process.program).is_some());
        for (profile, note) in servers.filter_map(carried) {
            let _ = write(&profile.profile_dir().join(NOTES), &note, SystemTime::now());
        }
    }

    /// Copies in what a service's user has noted in the cache folder `cache`, to be run as that user.
    pub fn import_notes(&self, _: &StoreLock, cache: &Path, account: &Account) {
        for (mut note, file) in
            read_all(&self.notes_in(cache)).into_iter().filter(|(_, file)| file.uid() == account.uid)
        {
            note.line = note.line.checked(Some(account.clone()));
            let _ = write(
                &self.profile_dir().join(NOTES),
                &note,
                file.modified().unwrap_or(UNIX_EPOCH).min(SystemTime::now()),
            );
        }
    }

    pub fn forget_notes(&self, _: &StoreLock, is_named: impl Fn(&Note) -> bool) {
        let folder = self.profile_dir().join(NOTES);
        delete_where(&folder, |name| read(&folder.join(name)).is_some_and(|(note, _)| is_named(&note)));
    }

    /// Rewrites the notes in which an earlier gfxup's allow-list let a mistyped secret through.
    pub(super) fn filter_notes_again(&self, lock: &StoreLock) {
        let is_unclean = |note: &Note| note.line.clone().filtered_again() != note.line;
        let unclean: Vec<_> = self.notes().into_iter().filter(is_unclean).collect();
        self.forget_notes(lock, is_unclean);
        for note in unclean {
            let used = UNIX_EPOCH + note.used;
            let _ = write(&self.profile_dir().join(NOTES), &Note { line: note.line.filtered_again(), ..note }, used);
        }
    }

    /// A damaged one is skipped.
    pub(super) fn notes(&self) -> Vec<Note> {
        let believed = |(mut note, file): (Note, Metadata)| {
            if let Some(writer) = other_writer(&file) {
                // Root's engine would give a container whatever that user asked for.
                note.line = Line { account: Some(writer), container: None, ..note.line };
            }
            note.used = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            Some(note)
        };
        read_all(&self.profile_dir().join(NOTES)).into_iter().filter_map(believed).collect()
    }

    fn notes_in(&self, cache: &Path) -> PathBuf {
        cache.join("gfxup/notes").join(self.notes_key())
    }

    /// Stands for the profile in a note that is kept outside the store.
    fn notes_key(&self) -> String {
        Sha256::of(self.profile_dir().as_os_str().as_encoded_bytes()).short()
    }
}

/// The owner of a file that root reads and did not write. Whatever it says runs as that user.
fn other_writer(file: &Metadata) -> Option<Account> {
    (process::is_root() && file.uid() != 0).then(|| Account::of(file.uid()))
}

fn read_all(folder: &Path) -> Vec<(Note, Metadata)> {
    let names = names(folder).into_iter().filter(|name| name.ends_with(".json"));
    names.take(MOST_NOTES * 4).filter_map(|name| read(&folder.join(name))).collect()
}

fn read(path: &Path) -> Option<(Note, Metadata)> {
    let file = open(path).ok()?;
    let mut bytes = Vec::new();
    let found = file.metadata().ok().filter(Metadata::is_file)?;
    file.take(LARGEST).read_to_end(&mut bytes).ok()?;
    Some((format::parse(&bytes)?, found))
}

/// Another user may have put a link or a pipe there.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Nothing is flushed: a launch must not wait for the disk, and a note that is lost is written again.
fn write(folder: &Path, note: &Note, used: SystemTime) -> io::Result<()> {
    let text = format::render(note)?;
    let model = format!("{}{}", if note.unit.is_some() { OF_SERVICE } else { "" }, note.served.short());
    let writer = note.line.account.as_ref().map_or(rustix::process::geteuid().as_raw(), |account| account.uid);
    let key = Key::default().with(note.line.digest()).with_all(&note.unit).with(writer).finish();
    let path = folder.join(format!("{model}-{}.json", key.short()));
    if let Ok(known) = open(&path)
        && io::read_to_string((&known).take(LARGEST)).is_ok_and(|present| present == text)
    {
        return known.set_modified(used);
    }
    if text.len() as u64 > LARGEST {
        return Ok(());
    }
    make_folder(folder)?;
    let mut file = tempfile::Builder::new().prefix(atomic::TEMPORARY).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?.set_modified(used)?;
    let mut all = names(folder);
    all.retain(|name| name.starts_with(OF_SERVICE) == note.unit.is_some());
    keep_newest(folder, all.iter().filter(|name| name.starts_with(&model)).collect(), MOST_OF_ONE_MODEL);
    keep_newest(folder, all.iter().collect(), MOST_NOTES);
    Ok(())
}

/// It gets the owner and the mode of the folder above, so that whoever may write there may note.
fn make_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        std::fs::create_dir_all(folder)?;
        let above = folder.join("..").metadata()?;
        let _ = std::os::unix::fs::lchown(folder, Some(above.uid()), Some(above.gid()));
        let _ = open(folder)?.set_permissions(above.permissions());
    }
    Ok(())
}

fn keep_newest(folder: &Path, mut names: Vec<&String>, most: usize) {
    if names.len() > most {
        names.sort_by_cached_key(|name| folder.join(name).symlink_metadata().and_then(|file| file.modified()).ok());
        names[..names.len() - most].iter().for_each(|name| delete(&folder.join(name)));
    }
}
