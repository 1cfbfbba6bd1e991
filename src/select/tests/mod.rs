mod histories;
mod tables;
mod world;
