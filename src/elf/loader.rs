//! glibc's library search, replayed on paper.
//!
//! Not modelled: the `tls` and CPU-name subfolders that glibc dropped in 2.37, and `$PLATFORM`, whose value only the
//! loader knows. A miss that `$PLATFORM` could explain is marked as doubtful.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::object::{Defect, Object};
use super::platform::platform;

/// Device and inode: a file loads once, whatever it is called.
type FileId = (u64, u64);

/// Parses each file once, however many closures hold it.
#[derive(Default)]
pub struct Loader(RefCell<HashMap<FileId, Result<Rc<Object>, Defect>>>);

/// `LD_LIBRARY_PATH` and `LD_PRELOAD`.
#[derive(Clone, Default)]
pub struct Search {
    pub library_path: Vec<PathBuf>,
    pub preload: Vec<String>,
}

/// The rule by which a file was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Path,
    Interpreter,
    Preload,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    Default,
}

#[derive(Clone)]
pub struct Loaded {
    pub path: PathBuf,
    pub object: Rc<Object>,
    pub via: Via,
    /// The index of the object that first asked for it.
    pub parent: Option<usize>,
    names: Vec<String>,
    origin: PathBuf,
    id: FileId,
}

impl Loaded {
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn soname(&self) -> String {
        self.object.soname.clone().unwrap_or_else(|| self.file_name())
    }
}

#[derive(Clone)]
pub struct Miss {
    pub name: String,
    pub parent: usize,
    pub sought: Vec<PathBuf>,
    /// A file of that name which ended the search.
    pub blocker: Option<(PathBuf, Defect)>,
    pub is_doubtful: bool,
}

/// The objects of one process, in load order.
#[derive(Clone)]
pub struct Closure {
    pub objects: Vec<Loaded>,
    pub misses: Vec<Miss>,
    /// Where the objects begin that `dlopen` added.
    pub plugin_start: Option<usize>,
    search: Search,
}

impl Closure {
    pub fn find(&self, name: &str) -> Option<&Loaded> {
        self.objects.iter().find(|loaded| {
            loaded.object.soname.as_deref() == Some(name) || loaded.names.iter().any(|known| known == name)
        })
    }

    /// The library whose soname starts with `stem`, such as `librocblas.so`.
    pub fn find_stem(&self, stem: &str) -> Option<&Loaded> {
        self.objects.iter().find(|loaded| loaded.soname().starts_with(stem))
    }

    /// The folders to search on behalf of `requester`, in order. `None` stands for the cache.
    fn route(&self, requester: usize) -> Vec<(Via, Option<PathBuf>)> {
        let asking = &self.objects[requester];
        let mut route = Vec::new();
        let mut add = |via, folders: Vec<PathBuf>| route.extend(folders.into_iter().map(|folder| (via, Some(folder))));
        if asking.object.runpath.is_none() {
            for link in std::iter::successors(Some(asking), |link| link.parent.map(|parent| &self.objects[parent])) {
                add(Via::Rpath, folders(link.object.rpath.as_deref(), &link.origin));
            }
        }
        let program = &self.objects[0].origin;
        add(
            Via::LibraryPath,
            self.search.library_path.iter().map(|at| expand(&at.to_string_lossy(), program)).collect(),
        );
        add(Via::Runpath, folders(asking.object.runpath.as_deref(), &asking.origin));
        route.push((Via::Cache, None));
        if !asking.object.no_default_folders {
            route.extend(platform().folders.iter().map(|folder| (Via::Default, Some(folder.clone()))));
        }
        route
    }
}

impl Loader {
    /// The closure of an executable, or of a library taken as one.
    pub fn load(&self, program: &Path, search: &Search) -> Result<Closure, Defect> {
        let (id, object) = self.open(program)?;
        // The kernel resolves links to the executable; a library's `$ORIGIN` is where it was found.
        let origin = parent(&program.canonicalize().unwrap_or_else(|_| program.into()));
        let interpreter = object.interpreter.clone();
        let root = Loaded { path: program.into(), object, via: Via::Path, parent: None, names: vec![], origin, id };
        let mut closure = Closure { objects: vec![root], misses: vec![], plugin_start: None, search: search.clone() };
        let implicit = interpreter.iter().map(|name| (name, Via::Interpreter));
        let platform = platform();
        let preloads = search.preload.iter().chain(&platform.preloads).map(|name| (name, Via::Preload));
        for (name, via) in implicit.chain(preloads) {
            let before = closure.objects.len();
            // A preload that is missing only draws a warning, and the interpreter is checked on its own.
            if self.require(&mut closure, name, 0).is_ok() && closure.objects.len() > before {
                closure.objects[before].via = via;
            }
        }
        self.complete(&mut closure, 0);
        Ok(closure)
    }

    /// `base` after the object at index `opener` has called `dlopen` on `plugin`.
    pub fn open_plugin(&self, base: &Closure, opener: usize, plugin: &Path) -> Closure {
        let start = base.objects.len();
        let mut closure = Closure { plugin_start: Some(start), misses: Vec::new(), ..base.clone() };
        if let Err(miss) = self.require(&mut closure, &plugin.to_string_lossy(), opener) {
            closure.misses.push(*miss);
        }
        self.complete(&mut closure, start);
        closure
    }

    fn open(&self, path: &Path) -> Result<(FileId, Rc<Object>), Defect> {
        let metadata = path.metadata().map_err(|error| Defect::Unreadable(error.to_string()))?;
        let id = (metadata.dev(), metadata.ino());
        let object = self.0.borrow_mut().entry(id).or_insert_with(|| Object::read(path).map(Rc::new)).clone()?;
        Ok((id, object))
    }

    /// Walks `DT_NEEDED`, and what is known to be opened at once, breadth-first from index `next`.
    fn complete(&self, closure: &mut Closure, mut next: usize) {
        while let Some(object) = closure.objects.get(next).map(|loaded| Rc::clone(&loaded.object)) {
            for name in object.needed.iter().chain(&object.opens) {
                if closure.misses.iter().all(|miss| miss.name != *name)
                    && let Err(miss) = self.require(closure, name, next)
                {
                    closure.misses.push(*miss);
                }
            }
            next += 1;
        }
    }

    fn require(&self, closure: &mut Closure, name: &str, requester: usize) -> Result<(), Box<Miss>> {
        if closure.find(name).is_some() {
            return Ok(());
        }
        let (files, sought) = candidates(closure, name, requester);
        let is_doubtful = sought.iter().any(|folder| folder.to_string_lossy().contains("PLATFORM"));
        let mut miss = Box::new(Miss { name: name.into(), parent: requester, sought, blocker: None, is_doubtful });
        for (via, path) in
            files.into_iter().filter(|(_, path)| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok())
        {
            match self.open(&path) {
                Ok((_, object)) if object.machine != closure.objects[0].object.machine => {}
                Ok((id, object)) => {
                    match closure.objects.iter_mut().find(|loaded| loaded.id == id) {
                        Some(same_file) => same_file.names.push(name.into()),
                        None => {
                            let origin = parent(&path);
                            let names = vec![name.into()];
                            closure.objects.push(Loaded {
                                path,
                                object,
                                via,
                                parent: Some(requester),
                                names,
                                origin,
                                id,
                            });
                        }
                    }
                    return Ok(());
                }
                Err(defect) => {
                    miss.is_doubtful |= matches!(defect, Defect::Unreadable(_));
                    miss.blocker = Some((path, defect));
                    break;
                }
            }
        }
        Err(miss)
    }
}

/// The files that the loader would try for `name`, and the places that they lie in.
fn candidates(closure: &Closure, name: &str, requester: usize) -> (Vec<(Via, PathBuf)>, Vec<PathBuf>) {
    let asking = &closure.objects[requester];
    if name.contains('/') {
        let path = expand(name, &asking.origin);
        return (vec![(Via::Path, path.clone())], vec![parent(&path)]);
    }
    let mut files = Vec::new();
    let mut sought = Vec::new();
    for (via, folder) in closure.route(requester) {
        if let Some(folder) = &folder {
            files.extend(
                platform().hwcaps.iter().map(|level| (via, folder.join("glibc-hwcaps").join(level).join(name))),
            );
            files.push((via, folder.join(name)));
        } else {
            let is_default = |path: &PathBuf| platform().folders.iter().any(|folder| path.starts_with(folder));
            let cached = platform().cache.find(name, &platform().hwcaps);
            files.extend(
                cached.filter(|path| !(asking.object.no_default_folders && is_default(path))).map(|at| (via, at)),
            );
        }
        let place = folder.unwrap_or_else(|| "/etc/ld.so.cache".into());
        if !sought.contains(&place) {
            sought.push(place);
        }
    }
    // The working directory is wherever the user happens to be, so nothing counts as found there.
    files.retain(|(_, path)| path.is_absolute());
    (files, sought)
}

fn folders(list: Option<&str>, origin: &Path) -> Vec<PathBuf> {
    list.into_iter()
        .filter(|list| !list.is_empty())
        .flat_map(|list| list.split(':'))
        .map(|at| expand(at, origin))
        .collect()
}

fn expand(element: &str, origin: &Path) -> PathBuf {
    let origin = origin.to_string_lossy();
    let mut pieces = element.split('$');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let substituted = [("ORIGIN", &*origin), ("LIB", &platform().lib)].into_iter().find_map(|(token, value)| {
            let bare =
                piece.strip_prefix(token).filter(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
            bare.or_else(|| piece.strip_prefix(&format!("{{{token}}}"))).map(|rest| format!("{value}{rest}"))
        });
        path += &substituted.unwrap_or_else(|| format!("${piece}"));
    }
    if path.is_empty() { ".".into() } else { path.into() }
}

fn parent(path: &Path) -> PathBuf {
    path.parent().unwrap_or(path).into()
}
